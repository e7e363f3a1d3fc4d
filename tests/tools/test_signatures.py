"""What a function says of its parameters, and what it returns, keep their meaning."""

import collections
import dataclasses
import datetime
import functools
import itertools
import sqlite3
import threading
import types
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, NotRequired, Unpack

import pytest
import sqlalchemy
from pydantic import AliasPath, BaseModel, BeforeValidator, Field, SecretStr
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import Doc, TypedDict

from rowan_temporal import InvalidArgument, Tool, ToolContext, tool
from tests.tools.support import run


def declared(function):
    return tool(function, name="t")


def test_notes_in_annotations_reach_the_model_at_any_depth():
    class Line(BaseModel):
        price: Annotated[int, "Before tax"]

    @dataclasses.dataclass
    class Box:
        width: Annotated[int, "In mm"]

    class Options(TypedDict):
        wait: NotRequired[Annotated[int, "In seconds"]]

    @tool
    def order(
        total: Annotated[int, "In cents", Field(ge=0)],
        tip: Annotated[int, Doc("In pence")] | None,
        parts: list[Annotated[int, "In grams"]],
        fee: Annotated[int, Field(description="The fee"), "In yen"],
        rest: tuple[Line, Box, Options],
    ):
        """Order.

        Args:
            total: The whole bill.
        """

    notes = [
        "In cents",
        "The whole bill",
        "In pence",
        "In grams",
        "The fee",
        "In yen",
        "Before tax",
        "In mm",
        "In seconds",
    ]
    assert [note for note in notes if note not in str(order.spec.parameters)] == []
    assert order.spec.parameters["properties"]["total"]["minimum"] == 0


async def test_a_dataclass_and_a_typed_dict_are_parameters():
    @dataclasses.dataclass
    class Line:
        p1: int

    class Options(TypedDict):
        due: datetime.date

    @tool
    def draw(line: Line, options: Options):
        return [line.p1, options["due"].year]

    assert (await run(draw, line={"p1": 1}, options={"due": "2026-01-02"})).content == [1, 2026]


async def test_keyword_arguments_are_offered_typed_and_passed_on():
    @tool
    def search(table: str, **filters: datetime.date):
        """Search.

        Args:
            **filters: Dates, by column.
        """
        return {name: day.year for name, day in filters.items()}

    each = {"type": "string", "format": "date", "description": "Dates, by column."}
    assert search.spec.parameters["additionalProperties"] == each
    assert (await run(search, table="t", due="2026-01-02", p0="2025-01-02")).content == {"due": 2026, "p0": 2025}
    assert not (await run(search, table="t", due="soon")).ok


@pytest.mark.parametrize("name", ["tenant", "ctx", "self", "db", "role"])
async def test_keyword_arguments_cannot_reach_what_the_host_supplies(name):
    class Shop:
        def search(self, db, ctx, role: SkipJsonSchema[str] = "guest", **filters):
            return filters

    search = tool(functools.partial(Shop().search, "db", tenant="ours"))
    assert (await run(search, colour="red")).content == {"tenant": "ours", "colour": "red"}
    assert f"{name} cannot be given" in (await run(search, **{name: "theirs"})).content


async def test_an_unpacked_typed_dict_gives_named_parameters():
    class Filters(TypedDict):
        city: str
        limit: NotRequired[Annotated[int, "At most"]]

    @tool
    def search(**filters: Unpack[Filters]):
        return filters

    assert search.spec.parameters["required"] == ["city"]
    assert search.spec.parameters["properties"]["limit"] == {"type": "integer", "description": "At most"}
    assert (await run(search, city="Oslo")).content == {"city": "Oslo"}
    assert not (await run(search, city="Oslo", other=1)).ok


async def test_a_parameter_named_ctx_is_the_context_only_if_its_type_allows():
    @tool
    def translate(ctx: str, call: ToolContext):
        return [ctx, type(call).__name__]

    assert (await run(translate, ctx="legal")).content == ["legal", "ToolContext"]


async def test_aliases_positional_defaults_and_special_types_are_honoured():
    @tool
    def send(
        first: int = 1,
        second: int = 2,
        /,
        *,
        sender: Annotated[str, Field(alias="from"), "An address"],
        key: SecretStr,
        body: bytes,
        ids: Iterable[int],
    ):
        """Send.

        Args:
            sender: Who sends it.
        """
        return [first, second, sender, key.get_secret_value(), len(body), list(ids), list(ids)]

    assert send.spec.parameters["properties"]["from"]["description"] == "An address\nWho sends it."
    result = await run(send, second=5, key="k", body="é", ids=[1], **{"from": "me"})
    assert result.content == [1, 5, "me", "k", 2, [1], [1]]


def injected(user: Annotated[str, object()]): ...
def by_path(x: Annotated[int, Field(validation_alias=AliasPath("a", 0))]): ...
def twice(a: int, b: Annotated[int, Field(alias="a")]): ...
def hidden(x: SkipJsonSchema[int]): ...
def locked(x={"lock": threading.Lock()}): ...  # noqa: B006, B008


@pytest.mark.parametrize(
    ("function", "message"),
    [(injected, "ignored"), (by_path, "alias"), (twice, "two parameters"), (hidden, "hidden"), (locked, "copied")],
)
def test_what_cannot_be_honoured_is_refused_at_load(function, message):
    with pytest.raises(InvalidArgument, match=message):
        tool(function)


async def test_a_format_is_checked_unless_the_tools_own_validator_reads_it():
    @tool
    def lenient(day: Annotated[datetime.date, BeforeValidator(lambda text: "2026-01-02")]): ...

    parameters = {"properties": {"day": {"type": "string", "format": "date"}}}
    explicit = Tool(name="t", parameters=parameters, execute=lambda args, ctx: None)
    assert [(await run(each, day="tomorrow")).ok for each in (lenient, explicit)] == [True, False]


async def test_a_decimal_obeys_its_rules_however_it_is_spelled():
    @tool
    def pay(amount: Annotated[Decimal, Field(multiple_of=Decimal("0.01"))]):
        return amount

    assert [(await run(pay, amount=amount)).content for amount in (19.99, "1.10")] == ["19.99", "1.10"]
    for amount in (19.999, "1." + "0" * 40 + "1", "1e999999999"):
        assert not (await run(pay, amount=amount)).ok


def cursor():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute("select 1 as id, 'Ada' as name, 2 as id")


def alchemy_rows():
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        return connection.execute(sqlalchemy.text("select 1 as id")).all()


class Order:
    def __init__(self):
        self.id, self._connection = 7, "private"


class Broken:
    def __str__(self):
        raise RuntimeError


def failing():
    yield 1
    raise OSError("gone")


async def streamed():
    yield 1


ROW = {"id": 1, "name": "Ada", "id (2)": 2}
RESULTS = {
    "row": (lambda: cursor().fetchone(), ROW),
    "nested rows": (lambda: {"rows": cursor().fetchall()}, {"rows": [ROW]}),
    "cursor": (cursor, [ROW]),
    "SQLAlchemy": (alchemy_rows, [{"id": 1}]),
    "named tuple": (lambda: collections.namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
    "mapping": (lambda: types.MappingProxyType({1: Decimal("1.10")}), {"1": "1.10"}),
    "views": (lambda: [{"a": 1}.values(), range(2), memoryview(b"a")], [[1], [0, 1], "a"]),
    "object": (lambda: [Order(), object()], [{"id": 7}, "<object>"]),
    "secret": (lambda: SecretStr("canary"), "**********"),
    "async generator": (lambda: streamed(), [1]),
    "failing generator": (lambda: failing(), [1, "[Reading the rest raised OSError: gone]"]),
    "one bad part": (lambda: {"paid": 1, "by": Broken()}, {"paid": 1, "by": "<Broken that cannot be written as JSON>"}),
}


@pytest.mark.parametrize("name", RESULTS)
async def test_a_result_keeps_its_data(name):
    function, content = RESULTS[name]
    result = await run(declared(function))
    assert (result.ok, result.content) == (True, content)


async def test_an_endless_or_very_deep_result_keeps_its_start():
    endless = (await run(declared(lambda: itertools.repeat("x" * 100_000)))).content
    assert len(endless) < 200 and "left out" in endless[-1]
    deep = functools.reduce(lambda inner, _: [inner], range(500), [])
    assert (await run(declared(lambda: {"paid": True, "deep": deep}))).content["paid"]


async def test_a_look_up_that_breaks_while_it_is_read_confirms_nothing():
    pay = tool(lambda: None, name="pay", confirm=lambda args, ctx: failing())
    assert await pay.confirmed({}, ToolContext()) is None
