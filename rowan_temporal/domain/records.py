"""The bases of every pydantic model here, and how users' values become them."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .errors import InvalidArgument


class Record(BaseModel):
    """Written by the runtime. Unknown keys are ignored, so that two releases can share a store during a deploy."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, hide_input_in_errors=True, validate_by_name=True, serialize_by_alias=True
    )


class Draft(Record):
    """Edited in place, by a `Change`."""

    model_config = ConfigDict(frozen=False)


class Strict(Record):
    """Written by a user. Unknown keys are refused by name."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def tag(value: str) -> Any:
    """The default of a union's discriminator. Unlike a plain default, it is written when defaults are left out."""
    return Field(default_factory=lambda _: value)


M = TypeVar("M", bound=BaseModel)


def parse(model: type[M], value: Any, what: str) -> M:
    """Accept a model or the equivalent dict. The error names each bad setting, and never quotes its value."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise InvalidArgument(f"Invalid {what}: {explain(error)}") from None


def explain(error: ValidationError) -> str:
    def line(location: tuple[int | str, ...], kind: str, message: str) -> str:
        reason = "unknown key" if kind == "extra_forbidden" else message.removeprefix("Value error, ")
        return f"{'.'.join(map(str, location))}: {reason}" if location else reason

    return "; ".join(line(e["loc"], e["type"], e["msg"]) for e in error.errors(include_input=False)[:10])
