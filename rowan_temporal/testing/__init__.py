"""For testing agents: a scripted model and a real Temporal server. The pytest fixtures are in `.fixtures`."""

from .model_calls import Call, ModelCall
from .scripted import ScriptedModel
from .server import TemporalServer
from .steps import Drop, HttpError, Pause, Raw, Stop, Stream, Thinking

__all__ = [
    "Call",
    "Drop",
    "HttpError",
    "ModelCall",
    "Pause",
    "Raw",
    "ScriptedModel",
    "Stop",
    "Stream",
    "TemporalServer",
    "Thinking",
]
