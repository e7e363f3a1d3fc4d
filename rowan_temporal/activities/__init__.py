"""The steps of a Run: model calls, tool calls and bookkeeping."""
