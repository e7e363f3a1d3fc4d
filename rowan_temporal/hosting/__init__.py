"""Running on Temporal: the connection, the worker, the plugin and the embedded server."""
