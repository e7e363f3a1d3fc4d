from __future__ import annotations

import asyncio
import dataclasses
import datetime
import enum
import functools
import subprocess
import sys
import threading
from typing import TYPE_CHECKING, Annotated

import pytest
from pydantic import BaseModel, Field, field_validator, model_validator

from rowan_temporal.domain.calls import Progress, ToolError, ToolResult
from rowan_temporal.domain.errors import InvalidArgument
from rowan_temporal.domain.interactions import Suspension
from rowan_temporal.domain.messages import ImagePart
from rowan_temporal.domain.values import dumps
from rowan_temporal.tools import CORE_TOOLS, Tool, ToolContext, as_tool, tool
from tests.tools.support import run

if TYPE_CHECKING:
    from decimal import Decimal


@tool
async def refund(order_id: str, cents: int, ctx: ToolContext, notify: bool = False) -> dict:
    """Refund an order."""
    return {"order": order_id, "cents": cents, "call": ctx.tool_call_id}


def explicit(**changes):
    return Tool(**{"name": "t", "execute": lambda args, ctx: args, **changes})


def test_the_schema_comes_from_the_signature_without_the_context():
    assert (refund.spec.name, refund.spec.description, refund.spec.timeout) == ("refund", "Refund an order.", 3600)
    assert refund.spec.parameters == {
        "type": "object",
        "properties": {
            "order_id": {"type": "string"},
            "cents": {"type": "integer"},
            "notify": {"type": "boolean", "default": False},
        },
        "required": ["order_id", "cents"],
        "additionalProperties": False,
    }


async def test_a_tool_can_still_be_called_as_its_function():
    assert await refund("a", 5, ToolContext(tool_call_id="c")) == {"order": "a", "cents": 5, "call": "c"}
    assert (refund.__name__, refund.__doc__) == ("refund", "Refund an order.")


def test_options_reach_the_spec():
    options = {"name": "n", "description": "d", "read_only": True, "idempotent": True, "quick": True, "task_queue": "q"}
    spec = tool(timeout=datetime.timedelta(minutes=2), **options)(lambda: None).spec
    assert spec.model_dump(exclude={"parameters"}) == {**options, "timeout": 120, "confirms": False}


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: Where to look.",
        "Parameters\n----------\ncity : str\n    Where to look.",
        ":param city: Where to look.",
    ],
)
def test_each_docstring_style_describes_parameters(section):
    def weather(city: str): ...

    weather.__doc__ = f"Get the weather.\n\nIn Celsius.\n\n{section}\n"
    spec = tool(weather).spec
    assert spec.description == "Get the weather.\n\nIn Celsius."
    assert spec.parameters["properties"]["city"]["description"] == "Where to look."


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ({"cents": True}, "cents"),
        ({"cents": 1.5}, "cents"),
        ({"cents": "5"}, "cents"),
        ({"cents": None}, "cents"),
        ({"notify": 1}, "notify"),
        ({"notify": None}, "notify"),
        ({"order_id": 7}, "order_id"),
        ({"extra": 1}, "extra"),
        ({"ctx": None}, "ctx"),
        ({"p1": 9}, "p1"),
    ],
)
def test_a_bad_argument_is_refused_by_name(args, named):
    with pytest.raises(ToolError, match=named):
        refund.prepare({"order_id": "a", "cents": 5, **args})


async def test_a_whole_float_is_an_integer():
    assert repr((await run(refund, order_id="a", cents=5.0)).content["cents"]) == "5"


async def test_arguments_arrive_as_their_annotated_types_even_local_ones():
    class Size(enum.Enum):
        BIG = "big"

    class Order(BaseModel):
        day: datetime.date

        @model_validator(mode="before")
        @classmethod
        def unchanged(cls, value):
            return value

    seen = []

    @tool
    def place(order: Order, /, size: Size, pair: tuple[int, int], context: ToolContext | None = None) -> Decimal:
        seen.extend([order.day, size, pair, type(context), threading.current_thread() is threading.main_thread()])

    assert (await run(place, order={"day": "2026-01-02"}, size="big", pair=[1, 2])).ok
    assert seen == [datetime.date(2026, 1, 2), Size.BIG, (1, 2), ToolContext, False]


async def test_parameters_may_have_names_that_python_libraries_reserve():
    @tool
    def odd(schema: str, model_config: int, _x: int, function: int, title: int, ctx):
        return [schema, model_config, _x, function, title]

    assert (await run(odd, schema="s", model_config=1, _x=2, function=3, title=4)).content == ["s", 1, 2, 3, 4]


async def test_fields_constrain_and_any_default_works():
    @tool
    def page(n: Annotated[int, Field(ge=1)], size: int = Field(10, le=50), top: float = float("inf"), mark=Unprintable):
        return [n, size, top > 1e300]

    assert (await run(page, n=1)).content == [1, 10, True]
    assert [(await run(page, **args)).ok for args in ({"n": 0}, {"n": 1, "size": 51})] == [False, False]


async def test_a_validator_that_crashes_refuses_the_call():
    class Odd(BaseModel):
        value: int

        @field_validator("value")
        @classmethod
        def crash(cls, value):
            raise KeyError("lookup")

    @tool
    def use(odd: Odd): ...

    with pytest.raises(ToolError, match="KeyError"):
        use.prepare({"odd": {"value": 1}})


async def test_a_pattern_that_only_pydantic_reads_is_still_enforced():
    @tool
    def greet(name: Annotated[str, Field(pattern=r"^\p{L}+$")]): ...

    assert [(await run(greet, name=name)).ok for name in ("Zoë", "1")] == [True, False]


async def test_what_a_partial_binds_is_hidden_from_the_model():
    async def search(db: object, query: str, tenant: str):
        """Search."""
        return [query, tenant]

    bound = as_tool(functools.partial(search, object(), tenant="ours"))
    assert (bound.name, bound.spec.description) == ("search", "Search.")
    assert list(bound.spec.parameters["properties"]) == ["query"]
    assert (await run(bound, query="q")).content == ["q", "ours"]
    assert not (await run(bound, query="q", tenant="theirs")).ok


async def test_bound_methods_and_callable_objects_are_tools():
    class Counter:
        def add(self, n: int):
            return n + 1

        async def __call__(self, n: int):
            return n + 2

    assert [(await run(as_tool(f), n=1)).content for f in (Counter().add, Counter())] == [2, 3]


async def test_a_dict_declares_a_tool_that_cannot_alter_the_recorded_arguments():
    schema = {"type": "object", "properties": {"items": {"type": "array"}}, "required": ["items"]}
    declared = as_tool({"name": "pop", "parameters": schema, "execute": lambda args, ctx: args["items"].pop()})
    items = [1, 2]
    assert ((await run(declared, items=items)).content, items) == (2, [1, 2])
    assert "'items' is a required property" in (await run(declared)).content
    assert as_tool(declared) is declared


def generator():
    yield


async def async_generator():
    yield


def opaque(lock: threading.Thread): ...


def unresolved(amount: Decimal): ...


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: explicit(name="a.b"), "name"),
        (lambda: explicit(name="a\n"), "name"),
        (lambda: explicit(name="a" * 65), "name"),
        (lambda: explicit(parameters={"type": "string"}), "object"),
        (lambda: explicit(parameters={"type": "objekt"}), "JSON Schema"),
        (lambda: explicit(timeout=0), "timeout"),
        (lambda: explicit(timeout=float("nan")), "timeout"),
        (lambda: explicit(execute=None), "function"),
        (lambda: explicit(execute=lambda args: 1), "args, ctx"),
        (lambda: explicit(present=lambda a, b, c, d: 1), "present"),
        (lambda: tool(generator), "yield"),
        (lambda: tool(async_generator), "yield"),
        (lambda: tool(opaque), "Thread"),
        (lambda: tool(unresolved), "Decimal"),
        (lambda: tool(lambda: 1), "name="),
        (lambda: tool(lambda *rest: 1), "rest"),
        (lambda: tool(lambda self: 1), "unbound"),
        (lambda: tool(readonly=True)(refund), "readonly"),
        (lambda: as_tool({"name": "t", "execute": print, "params": {}}), "params"),
        (lambda: as_tool({"name": "t"}), "execute"),
        (lambda: as_tool("read"), "function"),
    ],
)
def test_a_bad_declaration_says_what_is_wrong(declare, message):
    with pytest.raises(InvalidArgument, match=message):
        declare()


@dataclasses.dataclass
class Point:
    x: float


class Named(BaseModel):
    name: str


class Unprintable:
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (Point(float("nan")), {"x": None}),
        (Named(name="n"), {"name": "n"}),
        (datetime.date(2026, 1, 2), "2026-01-02"),
        (b"ok\xff", "ok\\xff"),
        (None, None),
        (float("nan"), None),
        ("a\0\ud800", "a\0\ufffd"),
        (ToolResult(content={"p": Point(1.0)}), {"p": {"x": 1.0}}),
    ],
    ids=repr,
)
async def test_any_value_becomes_json(value, content):
    assert await run(explicit(execute=lambda args, ctx: value)) == ToolResult(content=content)


async def test_a_value_that_cannot_be_written_still_completes_the_call():
    cycle = []
    cycle.append(cycle)
    for value in (cycle, Unprintable(), 10**5000):
        result = await run(explicit(execute=lambda args, ctx, value=value: value))
        assert result.ok and dumps(result.content)


async def test_returned_images_become_the_images_of_the_result():
    image = ImagePart(data="AAAA")
    assert await run(explicit(execute=lambda a, c: image)) == ToolResult(content="", images=[image])
    assert await run(explicit(execute=lambda a, c: ["see", image])) == ToolResult(content="see", images=[image])


async def test_only_a_tool_error_is_an_ordinary_failure():
    def raising(error):
        async def execute(args, ctx):
            raise error

        return explicit(execute=execute)

    assert await run(raising(ToolError("no \ud800"))) == ToolResult(ok=False, content="no \ufffd")
    for error in (OSError(), Suspension(None, []), asyncio.CancelledError()):
        with pytest.raises(type(error)):
            await run(raising(error))


def test_present_may_take_fewer_parameters():
    functions = (lambda: (), lambda a: (a,), lambda a, p: (a, p), lambda *rest: rest)
    assert [explicit(present=f).present(1, 2, 3) for f in functions] == [(), (1,), (1, 2), (1, 2, 3)]


def test_progress_takes_the_mcp_shape_or_the_model():
    seen = []
    ctx = ToolContext(on_progress=seen.append)
    ctx.report_progress({"progress": 3, "total": 10, "message": "a\ud800", "_meta": {"k": 1}})
    ctx.report_progress(Progress(progress=4, meta={"k": 2}))
    assert seen == [
        Progress(progress=3, total=10, message="a\ufffd", meta={"k": 1}),
        Progress(progress=4, meta={"k": 2}),
    ]


@pytest.mark.parametrize(
    "report",
    [
        {"progress": float("nan")},
        {"progress": 1, "total": float("inf")},
        {"progress": "1"},
        {"progress": True},
        {},
        None,
    ],
)
def test_a_bad_progress_report_is_dropped_with_a_warning(report, caplog):
    seen = []
    ToolContext(on_progress=seen.append).report_progress(report)
    assert not seen and "Dropped a progress report" in caplog.text


def test_the_core_tools_fit_a_small_window():
    specs = [t.spec.model_dump(include={"name", "description", "parameters"}) for t in CORE_TOOLS.values()]
    assert len(dumps(specs)) < 1500 and "$ref" not in dumps(specs)


def test_importing_tools_loads_no_heavy_library():
    code = "import sys, rowan_temporal.tools; print({'mcp', 'griffe', 'jsonschema'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
