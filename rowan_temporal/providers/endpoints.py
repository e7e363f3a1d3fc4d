"""From a model's configuration and this worker's environment to a URL and its credentials."""

import functools
import importlib.util
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from ..domain.config import ModelConfig, Protocol
from ..domain.errors import InvalidArgument
from ..domain.records import parse
from ..domain.secrecy import redact_error, secrets_in, withhold_from_url
from ..domain.values import checked_json
from .errors import MissingCredential
from .families import row_for_model
from .table import PROVIDERS, ProviderRow

_NO_ROWS: Mapping[str, ProviderRow] = MappingProxyType({})
_ANY_SERVER = ProviderRow(name="custom")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OWN_FIELDS = {"messages", "input", "stream"}


@dataclass(frozen=True, slots=True)
class Endpoint:
    config: ModelConfig = field(repr=False)
    row: ProviderRow = field(repr=False)
    """The provider's row, with what differs for this model."""
    protocol: Protocol
    base_url: str = field(repr=False)
    origin: str
    """Names the model and its server. What a provider wants back is sent only to the same origin."""
    key: str | None = field(repr=False)
    key_setting: str
    """Where the key comes from, for error messages."""
    headers: Mapping[str, str] = field(repr=False)

    @property
    def address(self) -> str:
        return self.base_url.partition("?")[0]

    @property
    def query(self) -> str:
        """It may hold a key, so it is kept apart from the address, which is shown and logged."""
        return self.base_url.partition("?")[2]

    def redact(self, text: str) -> str:
        """Remove this endpoint's credentials from an error's text."""
        if self.query:
            text = text.replace(f"?{self.query}", withhold_from_url(f"?{self.query}"))
        settings = [("api_key", self.key or ""), ("base_url", self.base_url), *self.headers.items()]
        return redact_error(text, self.config.secrets.union(*(secrets_in(name, value) for name, value in settings)))


def check_model(config: ModelConfig, extra: Mapping[str, ProviderRow] = _NO_ROWS) -> None:
    """Refuse a configuration that no worker could use. It reads no variable and needs no key."""
    row = extra.get(config.provider) or PROVIDERS.get(config.provider)
    if row is None and not (config.protocol and config.base_url):
        raise InvalidArgument(
            f"model.provider {config.provider!r} is unknown. Use one of {', '.join(sorted({*PROVIDERS, *extra}))}, "
            "or give both model.protocol and model.base_url."
        )
    if row is not None and not (config.base_url or row.base_url or row.base_url_env):
        raise InvalidArgument(f"The provider {config.provider!r} has no URL. Give model.base_url.")
    if config.api_key is not None and not _sendable(config.api_key.get_secret_value()):
        raise InvalidArgument("model.api_key must be one line of ASCII text. Copy the key again.")
    for name, value in config.headers.items():
        if not _HEADER_NAME.fullmatch(name) or not _sendable(value.get_secret_value()):
            raise InvalidArgument("Each entry of model.headers needs a valid header name and one line of ASCII text.")
    if not isinstance(config.thinking, str | None) and config.thinking < 0:
        raise InvalidArgument("model.thinking must not be negative. Give an effort level or a number of tokens.")
    if config.extra_body and (own := _OWN_FIELDS.intersection(checked_json(config.extra_body, "model.extra_body"))):
        raise InvalidArgument(f"model.extra_body must not set {min(own)!r}, which the runtime writes. Remove it.")


def resolve_endpoint(config: ModelConfig, extra: Mapping[str, ProviderRow] = _NO_ROWS) -> Endpoint:
    try:
        check_model(config, extra)
    except InvalidArgument as error:  # The provider may come from an extension that this worker lacks.
        raise MissingCredential(error.message) from None
    row = extra.get(config.provider) or PROVIDERS.get(config.provider) or _ANY_SERVER
    protocol = config.protocol or row.protocol
    if protocol == "anthropic-messages" and not _installed("anthropic"):
        raise MissingCredential("This model needs the anthropic extra: pip install 'rowan-temporal[anthropic]'.")

    moved = _moved_url(row)
    base_url = _trimmed(config.base_url or moved or row.base_url or "")
    if not base_url:
        raise MissingCredential(f"Set the variable {row.base_url_env} on the worker, or give model.base_url.")
    own = base_url in (moved, _trimmed(row.base_url or ""))

    variable = config.api_key_env or (row.api_key_env if own else None)
    if config.api_key is not None:
        key, setting = config.api_key.get_secret_value().strip(), "model.api_key"
    elif variable:
        key, setting = _variable(variable), f"the variable {variable}"
        if not key and (config.api_key_env or (row.key_required and not (config.protocol and config.base_url))):
            raise MissingCredential(f"Set the variable {variable} on the worker to the API key for {config.provider}.")
    else:
        key, setting = "", "model.api_key, or a variable named by model.api_key_env"

    headers = {name: value for name, source in row.header_envs.items() if own and (value := _variable(source))}
    headers |= {name.lower(): value.get_secret_value().strip() for name, value in config.headers.items()}
    origin = f"{protocol} {base_url.partition('?')[0]} {config.id}"
    row = row_for_model(row, protocol, config.id)
    return Endpoint(config, row, protocol, base_url, origin, key or None, setting, headers)


def _trimmed(url: str) -> str:
    """Without a slash at its end, unless that belongs to the query."""
    return url if "?" in url else url.rstrip("/")


def _moved_url(row: ProviderRow) -> str | None:
    url = os.environ.get(row.base_url_env, "").strip() if row.base_url_env else ""
    if not url:
        return None
    try:
        parse(ModelConfig, {"provider": row.name, "id": "any", "base_url": url}, f"variable {row.base_url_env}")
    except InvalidArgument as error:
        raise MissingCredential(error.message) from None
    address, mark, query = url.partition("?")
    return address.rstrip("/").removesuffix(row.base_path) + row.base_path + mark + query


def _variable(name: str) -> str:
    value = os.environ.get(name, "").strip()
    if not _sendable(value):
        raise MissingCredential(f"The variable {name} must be one line of ASCII text. Set it again.")
    return value


def _sendable(value: str) -> bool:
    return value.strip().isascii() and value.strip().isprintable()


@functools.cache
def _installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None
