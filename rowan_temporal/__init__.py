"""A durable runtime for LLM agents, on Temporal.

The public names are those of `__init__.pyi`. Each is imported on first use, so importing this package costs nothing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
