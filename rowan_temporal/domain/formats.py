"""The `format` of a string in JSON Schema. Each is checked by the type for which pydantic writes it."""

import datetime
import functools
import ipaddress
import re
import uuid
import zoneinfo
from fractions import Fraction
from typing import Annotated, Any

from pydantic import TypeAdapter

from .numbers import checked_decimal
from .values import dumps


def has_format(text: str, name: str) -> bool:
    """A format that is not known here, or that depends on the machine as `file-path` does, fits any text."""
    if is_timestamp(text, name):
        return False
    try:
        if name in ("email", "name-email"):
            return _is_email(text)
        if name == "fraction":
            Fraction(text if "/" in text else checked_decimal(text))
        elif name in _types():
            _adapter(name).validate_json(dumps(text))
    except (ValueError, ArithmeticError, OSError, RecursionError):
        return False
    return True


def is_timestamp(text: str, name: str) -> bool:
    """Whether pydantic would read this text, such as "20270201", as seconds since 1970."""
    if name not in ("date", "date-time"):
        return False
    try:
        float(text)
        _adapter(name).validate_json(dumps(text))
    except ValueError:
        return False
    return True


def _is_email(text: str) -> bool:
    """Only the outline, since pydantic's own check needs an optional package. It too takes `Name <address>`."""
    address = text.strip().removesuffix(">").rpartition("<")[2].strip()
    user, _, host = address.partition("@")
    labels = re.split(r"[.。]", host)
    return bool(user) and len(labels) > 1 and all(labels) and not re.search(r"[\s@,]", user + host)


@functools.cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_types()[name])


@functools.cache
def _types() -> dict[str, Any]:
    from pydantic import AnyUrl, Base64Bytes, IPvAnyAddress, IPvAnyInterface, IPvAnyNetwork
    from pydantic.types import UuidVersion
    from pydantic_core import MultiHostUrl

    return {
        "date": datetime.date,
        "date-time": datetime.datetime,
        "time": datetime.time,
        "duration": datetime.timedelta,
        "zoneinfo": zoneinfo.ZoneInfo,
        "uuid": uuid.UUID,
        **{f"uuid{version}": Annotated[uuid.UUID, UuidVersion(version)] for version in (1, 3, 4, 5, 6, 7, 8)},
        "uri": AnyUrl,
        "multi-host-uri": MultiHostUrl,
        "ipv4": ipaddress.IPv4Address,
        "ipv6": ipaddress.IPv6Address,
        "ipv4network": ipaddress.IPv4Network,
        "ipv6network": ipaddress.IPv6Network,
        "ipv4interface": ipaddress.IPv4Interface,
        "ipv6interface": ipaddress.IPv6Interface,
        "ipvanyaddress": IPvAnyAddress,
        "ipvanynetwork": IPvAnyNetwork,
        "ipvanyinterface": IPvAnyInterface,
        "regex": re.Pattern,
        "base64": Base64Bytes,
    }
