"""`McpServer`: where a server is, and how far its tools are trusted."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, model_validator

from ...domain.errors import InvalidArgument
from ...domain.records import Strict, explain
from ...domain.resources import PathText
from ...domain.secrecy import looks_generated, searchable, secrets_in
from ..explicit import DEFAULT_TIMEOUT, checked_seconds
from .connection import McpConnection

_Seconds = Annotated[float | timedelta, BeforeValidator(lambda value: checked_seconds(value, "it"))]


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
        try:
            parts = urlsplit(self.url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:  # Its text would quote a part of the URL.
            is_valid = False
        if not is_valid:
            raise ValueError("url must start with http:// or https://, and any password in it must be percent-encoded")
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
        settings = [(name, secret.get_secret_value()) for name, secret in [*self.headers.items(), *self.env.items()]]
        settings.append(("url", self.url or ""))
        for previous, argument in zip(["", *self.args], self.args, strict=False):
            is_an_options_value = previous.startswith("--") and "=" not in previous and not argument.startswith("-")
            settings.append((previous if is_an_options_value else "", argument))
            if named := re.fullmatch(r"([\w-]+)(?:=|:(?!//))(.+)", argument):  # "--token=…" or "X-Api-Key: …"
                settings.append((named[1], named[2]))
        # Hosted servers often put the key in the path.
        in_path = filter(looks_generated, urlsplit(self.url or "").path.split("/"))
        return searchable({*in_path, *(secret for name, value in settings for secret in secrets_in(name, value))})

    async def open(self) -> McpConnection:
        """Connect and list the tools. Raises `InvalidArgument`, with the cause, if that fails."""
        return await McpConnection.open(self)
