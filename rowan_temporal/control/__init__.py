"""Commands: admitted in the store, then delivered to Temporal. Clients and workers share this layer."""
