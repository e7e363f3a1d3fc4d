"""The SQL store and its live channel."""
