"""Records, events, state tables and errors. Nothing here does I/O."""
