"""A tool gets what the arguments say. What pydantic would guess at, round or drop goes back to the model."""

import dataclasses
import datetime
import json
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Json, RootModel
from typing_extensions import TypedDict

from rowan_temporal import Tool, tool
from tests.tools.support import run

LONG = "1.000000000000000001"
YEN = {"amount": 1, "currency": "JPY"}


class Line(BaseModel):
    amount: Decimal
    due: datetime.datetime | None = None


class OpenLine(Line):
    model_config = ConfigDict(extra="allow")


class ClosedLine(Line):
    model_config = ConfigDict(extra="forbid")


class ForeignLine(Line):
    currency: str


@dataclasses.dataclass
class Fee:
    amount: Decimal


class Tip(TypedDict):
    amount: Decimal


class Order(BaseModel):
    fee: Fee | None = None
    tip: Tip | None = None


async def call_with(annotation, value):
    """The call's result, and the values that the tool got."""
    got = []

    def take(x):
        got.append(x)

    take.__annotations__["x"] = annotation
    return await run(tool(take), x=value), got


@pytest.mark.parametrize(
    ("annotation", "value", "reason"),
    [
        (datetime.datetime, "20270201", "ISO 8601"),
        (datetime.datetime | None, "-1.5", "ISO 8601"),
        (datetime.datetime | str, "20270201", "ISO 8601"),
        (datetime.datetime | Decimal, "2027", "ISO 8601"),
        (list[datetime.datetime | None] | list[str], ["2027"], "ISO 8601"),
        (datetime.date, "0", "ISO 8601"),
        (dict[datetime.date, int], {"0": 1}, "ISO 8601"),
        (list[Line], [{"amount": 1, "due": "2027"}], "ISO 8601"),
        (datetime.datetime, 20270201, "string"),
        (datetime.time, 1030, "string"),
        (datetime.timedelta, 5, "string"),
        (Line, YEN, "currency"),
        (Line | None, YEN, "currency"),
        (RootModel[list[Line]], [YEN], "currency"),
        (Order, {"fee": YEN}, "currency"),
        (Order, {"tip": YEN}, "currency"),
        (Json[Line], json.dumps(YEN), "currency"),
        (Json[Line], f'{{"amount": {LONG}}}', "exactly"),
        (Json[Line] | str, f'{{"amount": {LONG}}}', "exactly"),
        (Json, f"[{LONG}]", "exactly"),
        (Json[Line], '{"amount": "1e999999999"}', "4,000 digits"),
        (Json[Line], '{"amount": 1, "due": "2027"}', "ISO 8601"),
        (Decimal, "1_000", "plain number"),
        (Decimal | None, "١٢٣", "plain number"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_what_would_be_guessed_rounded_or_dropped_is_refused(annotation, value, reason):
    result, got = await call_with(annotation, value)
    assert not got and reason in result.content


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (datetime.datetime, "2027-02-01", datetime.datetime(2027, 2, 1)),
        (str | datetime.datetime, "20270201", "20270201"),
        (datetime.date | str, "20270201", "20270201"),
        (datetime.datetime | int, 2027, 2027),
        (datetime.datetime | Decimal, 2027, Decimal(2027)),
        (
            Annotated[datetime.date, BeforeValidator(datetime.date.fromisoformat, json_schema_input_type=str)],
            "20270201",
            datetime.date(2027, 2, 1),
        ),
        (Line | ForeignLine, YEN, ForeignLine(amount=1, currency="JPY")),
        (ClosedLine | dict, YEN, YEN),
        (OpenLine, YEN, OpenLine(amount=1, currency="JPY")),
        (RootModel[dict[str, int]], {"a": 1}, RootModel[dict[str, int]]({"a": 1})),
        (Json[Line], f'{{"amount": "{LONG}"}}', Line(amount=Decimal(LONG))),
        (Decimal, "-1.10", Decimal("-1.10")),
        (float | str, "2027_01", "2027_01"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_what_is_clear_arrives_whole(annotation, value, expected):
    _, got = await call_with(annotation, value)
    assert got == [expected]


@pytest.mark.parametrize(("name", "text"), [("date", "0"), ("date-time", "2027"), ("time", "1030"), ("duration", "5")])
async def test_an_explicit_tool_takes_no_number_for_a_time(name, text):
    parameters = {"properties": {"x": {"type": "string", "format": name}}}
    result = await run(Tool(name="t", parameters=parameters, execute=lambda args, ctx: "ran"), x=text)
    assert f"is not a valid {name}" in result.content
