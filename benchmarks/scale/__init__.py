"""What the comparison misses: many Runs at once, large stores, latency, start-up and long Runs."""
