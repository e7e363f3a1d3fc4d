"""What users call: the runtime, Run handles, observers and consumers."""
