"""Tools: how they are declared, and the built-in ones."""
