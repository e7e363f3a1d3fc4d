"""Tools from Model Context Protocol servers. The SDK is loaded when one is opened."""
