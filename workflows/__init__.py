"""The definitions, phases and application workflows that worker.py serves."""
