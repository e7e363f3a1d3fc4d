"""`McpServer`: where a server is, and how far its tools are trusted."""

import contextlib
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, model_validator

from ...domain.errors import InvalidArgument
from ...domain.records import Strict, explain
from ...domain.resources import PathText
from ..explicit import DEFAULT_TIMEOUT, checked_seconds
from .connection import McpConnection

_Seconds = Annotated[float | timedelta, BeforeValidator(lambda value: checked_seconds(value, "it"))]

_CREDENTIAL = re.compile(r"key|token|secret|passw|credential|auth|cookie|(?<![a-z])(pat|pass|pwd|sig)(?![a-z])", re.I)
_PUBLIC_HEADERS = {"accept", "accept-language", "content-type", "origin", "user-agent"}
_MIN_SECRET_CHARS = 6
"""Redacting anything shorter would damage ordinary text."""


class McpServer(Strict):
    """A `command` that speaks MCP on its standard streams, or the `url` of a Streamable HTTP server."""

    command: PathText | None = Field(None, min_length=1)
    args: list[PathText] = Field(default_factory=list)
    env: dict[str, SecretStr] = Field(default_factory=dict)
    """Of the worker's own variables, the server gets only HOME, LOGNAME, PATH, SHELL, TERM and USER."""
    cwd: PathText | None = None
    url: str | None = None
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    prefix: str = Field("", pattern=r"^[A-Za-z0-9_-]{0,32}$")
    trust_hints: bool = False
    """Whether to believe the server when it calls a tool read-only or idempotent."""
    read_only: list[str] = Field(default_factory=list)
    idempotent: list[str] = Field(default_factory=list)
    timeout: _Seconds = DEFAULT_TIMEOUT
    """For each call."""
    start_timeout: _Seconds = 15
    """For connecting and listing the tools."""

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InvalidArgument(f"Invalid McpServer: {explain(error)}") from None

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either command or url")
        if self.url is None:
            if self.headers:
                raise ValueError("headers go with url; for a command, use env")
            return self
        if self.args or self.env or self.cwd:
            raise ValueError("args, env and cwd go with command; for a url, use headers")
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("url must start with http:// or https://")
        for name, value in self.headers.items():
            if not re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", value.get_secret_value()):
                raise ValueError(f"header {name} must be printable ASCII, with no space or newline at either end")
        return self

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        # Arguments and the rest of a URL may hold credentials.
        yield ("command" if self.url is None else "url", self.label)

    @property
    def label(self) -> str:
        """Names the server in messages."""
        parts = urlsplit(self.url or "")
        return self.command or f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"

    @property
    def secrets(self) -> list[str]:
        """The values in these settings that look like credentials, longest first."""
        found = set[str]()
        for name, secret in self.headers.items():
            if name.lower() not in _PUBLIC_HEADERS:
                value = secret.get_secret_value()
                found |= {value, value.rpartition(" ")[2]}  # The token of "Bearer <token>".
        named = [(name, secret.get_secret_value()) for name, secret in self.env.items()]
        for previous, argument in zip(["", *self.args], self.args, strict=False):
            if previous.startswith("--") and "=" not in previous and not argument.startswith("-"):
                named.append((previous, argument))
            name, _, value = argument.partition("=")
            named.append((name, value))
        for text in [self.url or "", *self.args, *(value for _, value in named)]:
            with contextlib.suppress(ValueError):
                parts = urlsplit(text)
                found |= {parts.password or "", unquote(parts.password or "")}
                named += parse_qsl(parts.query)
        found |= {value for name, value in named if _CREDENTIAL.search(name)}
        return sorted((value for value in found if len(value) >= _MIN_SECRET_CHARS), key=lambda v: (-len(v), v))

    async def open(self) -> McpConnection:
        """Connect and list the tools. Raises `InvalidArgument`, with the cause, if that fails."""
        return await McpConnection.open(self)
