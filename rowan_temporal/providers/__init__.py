"""Model servers: where they are, what is sent to them, and how their streams become a reply.

Importing this package loads no SDK. They take up to two seconds, so each is loaded in a thread on first use.
"""

from .endpoints import Endpoint, check_model, resolve_endpoint
from .errors import MissingCredential, ModelError
from .models import Models, preload
from .replies import Reply
from .requests import ModelRequest, Turn
from .table import PROVIDERS, ProviderRow, credential_variables

__all__ = [
    "PROVIDERS",
    "Endpoint",
    "MissingCredential",
    "ModelError",
    "ModelRequest",
    "Models",
    "ProviderRow",
    "Reply",
    "Turn",
    "check_model",
    "credential_variables",
    "preload",
    "resolve_endpoint",
]
