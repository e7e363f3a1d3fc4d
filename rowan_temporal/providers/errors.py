"""The errors of one attempt at a model call."""

from collections.abc import Mapping
from typing import Any, Literal

Kind = Literal["transient", "unreachable", "malformed", "config", "overflow", "filtered", "bad_call", "rejected"]
"""Why an attempt failed, by what may cure it.

- `transient`: an outage or a rate limit, which waiting may cure.
- `unreachable`: no connection could be made.
- `malformed`: an answer came, but is not valid or makes no progress.
- `config`: a setting is wrong, and the message names it.
- `overflow`: the conversation is too long.
- `filtered`: a content filter or a policy refused the request.
- `bad_call`: the server refused a tool call that its own model wrote.
- `rejected`: any other refusal, such as that of an image.
"""


class MissingCredential(Exception):
    """This worker lacks something that the model needs. The message names it."""


class ModelError(Exception):
    """An attempt at a model call failed. Once it leaves this package, its text holds no credential."""

    def __init__(
        self,
        kind: Kind,
        message: str,
        retry_after: float | None = None,
        *,
        said: str = "",
        responded: bool = False,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind: Kind = kind
        self.retry_after = retry_after
        """The seconds that the server asked to be left alone, in a header or in the error's body."""
        self.said = said
        """The server's own words, without our advice. Empty if it sent no error."""
        self.responded = responded
        """Whether any HTTP response came."""
        self.status = status
        """The HTTP status of the server's error, if it had one."""


class ServerError(Exception):
    """An error as the server sent it. Its body may echo a key, so it never leaves this package."""

    def __init__(self, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.body = body
        self.status = status
        self.headers = headers or {}
