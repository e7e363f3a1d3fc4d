"""The tools that worker.py serves, and the policy that guards them."""
