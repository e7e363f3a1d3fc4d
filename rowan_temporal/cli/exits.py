"""How the command ends."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    REFUSED = 2
    WAITING = 3
    CANCELLED = 4
    BLOCKED = 5
    UNAVAILABLE = 6
    INTERRUPTED = 130
    PIPE_CLOSED = 141

    @classmethod
    def of(cls, state: str) -> "Exit":
        """For a Run that the command has stopped following."""
        boundaries = {
            "completed": cls.OK,
            "failed": cls.FAILED,
            "input_required": cls.WAITING,
            "cancelled": cls.CANCELLED,
        }
        return boundaries.get(state, cls.BLOCKED)


class Refusal(Exception):
    """The command cannot do as it was asked. The message says what to change."""
