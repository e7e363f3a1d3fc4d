"""A durable runtime for LLM agents, on Temporal."""
