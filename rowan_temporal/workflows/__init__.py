"""The Run workflow and its phases. Deterministic, and imports only the domain."""
