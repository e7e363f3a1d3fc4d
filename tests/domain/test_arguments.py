"""Reading and checking a model's JSON: the pure functions, with seeded properties."""

import copy
import datetime
import ipaddress
import json
import re
import uuid
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import UUID4, AnyUrl, BaseModel, Field, IPvAnyNetwork, Json, PostgresDsn, TypeAdapter

from rowan_temporal.domain.arguments import read_arguments, read_json
from rowan_temporal.domain.conclusion import read_typed
from rowan_temporal.domain.numbers import loads_exact
from rowan_temporal.domain.schemas import checked_output_type, misfit
from rowan_temporal.domain.values import dumps
from rowan_temporal.tools import Tool, tool

LONG = "1.000000000000000001"
seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


class Cat(BaseModel):
    kind: Literal["cat"]
    age: int
    kittens: list["Cat"] = []


class Dog(BaseModel):
    kind: Literal["dog"]
    age: str


def schema_of(annotation):
    def function(x=...): ...

    function.__annotations__["x"] = annotation
    return tool(function).spec.parameters


@pytest.mark.parametrize(
    ("annotation", "given", "read"),
    [
        (list[int], "[1, 2]", [1, 2]),
        (list[int] | None, '["1", 2]', [1, 2]),
        (int, "5", 5),
        (int, 1e23, 10**23),
        (float, "1.5", 1.5),
        (bool, "true", True),
        (bool, "False", False),
        (int | None, "null", None),
        (Literal[1, 2], "2", 2),
        (Literal["all"] | list[int], "[1]", [1]),
        (tuple[int, str], ["1", "1"], [1, "1"]),
        (dict[str, bool], '{"a": "true"}', {"a": True}),
        (Cat | Dog, {"kind": "cat", "age": "3", "kittens": None}, {"kind": "cat", "age": 3}),
        (
            Cat,
            {"kind": "cat", "age": 3, "kittens": '[{"kind": "cat", "age": "1"}]'},
            {"kind": "cat", "age": 3, "kittens": [{"kind": "cat", "age": 1}]},
        ),
    ],
)
def test_what_has_one_reading_is_read(annotation, given, read):
    assert dumps(read_arguments(schema_of(annotation), {"x": given})) == dumps({"x": read})


@pytest.mark.parametrize(
    ("annotation", "given"),
    [
        *[(int, text) for text in ("1,000", "007", "5.5", "true", "", "٥", "1e999999999", "[5]", '"5"', None)],
        (float, "NaN"),
        (bool, "1"),
        (str, "007"),
        (str, 1.1),
        (str | None, "null"),
        (int | str, "5"),
        (list[str] | str, "[1]"),
        (list[str], "a, b"),
        (list[int], [None]),
        (Decimal, "1.10"),
        (Cat | Dog, {"kind": "dog", "age": "3"}),
        (list, "[" * 150 + "]" * 150),
        (list, "[" * 100_000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_fits_or_is_unclear_is_left_alone(annotation, given):
    args = {"x": given}
    assert read_arguments(schema_of(annotation), args) is args


KEYS = st.sampled_from("abc")
LEAVES = st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from([1.5, 1e23, "x", "", "007", LONG])
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=6,
)
TYPES = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
SCHEMAS = st.recursive(
    st.booleans() | st.fixed_dictionaries({"type": TYPES}) | st.fixed_dictionaries({"const": LEAVES}),
    lambda inner: st.one_of(
        st.fixed_dictionaries({"type": st.just("array"), "items": st.just({"$ref": "#/properties/a"}) | inner}),
        st.fixed_dictionaries(
            {"properties": st.dictionaries(KEYS, inner)},
            optional={"required": st.lists(KEYS, unique=True), "additionalProperties": inner},
        ),
        st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1, max_size=3)),
    ),
    max_leaves=5,
)


@seeded
@given(SCHEMAS, st.lists(VALUES, min_size=5, max_size=5))
def test_reading_keeps_what_fits_edits_nothing_and_settles_at_once(inner, values):
    schema = {"type": "object", "properties": {"a": inner}}
    for args in ({"a": value} for value in values):
        before = copy.deepcopy(args)
        read = read_arguments(schema, args)
        assert args == before
        assert read_arguments(schema, read) == read
        if misfit(schema, args) is None:
            assert loads_decimal(dumps(read)) == loads_decimal(dumps(args))


def loads_decimal(text):
    return json.loads(text, parse_float=Decimal)


@seeded
@given(st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,3})?", fullmatch=True))
def test_any_number_reaches_a_tool_with_its_value(literal):
    @tool
    def typed(x: list[Decimal]): ...

    parameters = {"properties": {"x": {"type": "array", "items": {"type": "number"}}}}
    explicit = Tool(name="explicit", parameters=parameters, execute=lambda args, ctx: None)

    def prepared(declared):
        read = read_arguments(declared.spec.parameters, loads_exact(f'{{"x": [{literal}]}}'))
        return declared.prepare(json.loads(dumps(read)))

    assert list(prepared(typed).model_dump().values()) == [[Decimal(literal)]]
    assert Decimal(str(prepared(explicit)["x"][0])) == Decimal(literal)


@seeded
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers() | st.text()))
def test_ordinary_json_is_read_as_ever(value):
    assert repr(loads_exact(json.dumps(value))) == repr(value)


@pytest.mark.parametrize(
    "text", ["1e999999999", "1e-999999999", "1e" + "9" * 50, "9" * 5000, "0." + "1" * 5000, "NaN", "-Infinity"], ids=len
)
def test_a_huge_or_endless_number_is_refused(text):
    with pytest.raises(ValueError, match="number"):
        loads_exact(f"[{text}]")


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"multipleOf": 0.01}, 19.99, 19.991),
        ({"multipleOf": 0.01}, 1e308, 1e-308),
        ({"multipleOf": 0.1}, 0.3, 0.30000000000000004),
        ({"multipleOf": 2.0}, 10**400, 10**400 + 1),
        ({"maximum": 1e23}, 10**23, 10**23 + 1),
        ({"minimum": 0.1}, Decimal("0.1"), Decimal("0.09999999999999999999")),
        ({"$schema": "http://json-schema.org/draft-04/schema#", "maximum": 1, "exclusiveMaximum": True}, 0.5, 1),
        (
            {"$schema": "http://json-schema.org/draft-07/schema#", "items": {"$ref": "#"}, "multipleOf": 0.01},
            [19.99],
            [0.001],
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_checks_are_exact(rule, good, bad):
    assert misfit(rule, good) is None and misfit(rule, bad)


MONEY = Annotated[Decimal, Field(gt=0, max_digits=5, decimal_places=2)]


@pytest.mark.parametrize(
    ("output_type", "good", "bad"),
    [
        (MONEY, ["19.99", '"19.990"', "1e2"], ["19.999", "1000", '"1e3"', '"-1"', '"n/a"', LONG, '"1e999999999"']),
        (MONEY | None, ["null", "0.01"], ["0.001", "1e-7"]),
        (Annotated[Decimal, Field(le=1)], ["1", "0.999999999999999999999"], [LONG, '"2"']),
        (Annotated[Decimal, Field(le=Decimal(LONG))], [LONG], ["1.1"]),
        (Decimal, ['"+.5"', '"1E+3"'], ['"1_000"', '"١٢٣"', '" 5 "']),
        (Json[list[Decimal]], ['"[19.99]"', json.dumps(f'["{LONG}"]')], [f'"[{LONG}]"', '"[NaN]"']),
        (float, [LONG], ["1e400"]),
        (int, ["9007199254740993.0"], [LONG]),
        (datetime.date, ['"2026-01-02"'], ['"next tuesday"', '"2026-02-30"', '"0"', "0"]),
        (datetime.datetime, ['"2026-01-02T03:04:05"', '"2026-01-02 03:04Z"', '"2026-01-02"'], ['"noon"']),
        (datetime.datetime | None, ["null"], ['"20270201"', '"2027"', '"-1.5"', "20270201"]),
        (datetime.time, ['"03:04"'], ['"25:00"', '"1030"', "1030"]),
        (datetime.timedelta, ['"PT1.5S"', '"01:02:03"'], ['"a while"', '"5"', "5"]),
        (uuid.UUID, [f'"{uuid.NAMESPACE_DNS.hex}"'], ['"n/a"']),
        (UUID4, ['"00000000-0000-4000-8000-000000000000"'], [f'"{uuid.NAMESPACE_DNS}"']),
        (AnyUrl, ['"https://example.com/ü"'], ['"example"']),
        (PostgresDsn, ['"postgres://a:1,b:2/db"'], ['"db"']),
        (ipaddress.IPv4Address, ['"127.0.0.1"'], ['"127.0.0.256"']),
        (ipaddress.IPv6Address, ['"::1"'], ['"127.0.0.1"']),
        (IPvAnyNetwork, ['"127.0.0.0/8"'], ['"127.0.0.1/8"']),
        (re.Pattern, ['"a+"'], ['"("', '"a{99999999999999999999}"']),
        (Fraction, ['"1/3"', '"0.5"'], ['"1/0"', '"1e999999999"']),
        (dict[datetime.date, int], ['{"2026-01-02": 1}'], ['{"today": 1}', '{"0": 1}']),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_typed_answer_fits_when_its_type_takes_it(output_type, good, bad):
    schema = checked_output_type(output_type)
    for text in good:
        value, problem = read_typed(text, schema, for_pydantic=True)
        assert problem is None, text
        TypeAdapter(output_type).validate_json(dumps(value))
    assert [text for text in bad if read_typed(text, schema, for_pydantic=True).problem is None] == []


def test_a_typed_amount_keeps_every_digit():
    value = read_json(f"[{LONG}]", checked_output_type(list[Decimal]))
    assert TypeAdapter(list[Decimal]).validate_json(dumps(value)) == [Decimal(LONG)]


def test_an_email_address_is_checked_in_outline():
    texts = ["a@example.com", "Zoë <zoë@example.com>", "n/a", "a@b", "a b@example.com", "a@@example.com"]
    assert [misfit({"format": "email"}, text) is None for text in texts] == [True] * 2 + [False] * 4
