"""A model that makes the same call for ever."""

import itertools

import pytest

from rowan_temporal import Phase, tool
from rowan_temporal.testing import Call, ScriptedModel
from tests.support import ask, make_agent, on_one_store

pytestmark = on_one_store
AGAIN = Call("route", decision=[{"phase": "again"}])


async def loop(runtime, calls, result=lambda n: "the same", *, steps=30, limits=None, **options):
    """The boundary, how often the tool ran, and in which requests the model was warned."""
    ran, replies = [], itertools.cycle(calls)

    def work(n: int = 0):
        ran.append(n)
        return result(len(ran))

    with ScriptedModel(respond=lambda request: next(replies) if len(ran) < steps else "done") as model:
        resources = {"tools": [tool(work, **options)], "phases": [Phase(name="again")]}
        _, boundary = await ask(runtime, await make_agent(runtime, model, **resources, limits=limits or {}))
    return boundary, len(ran), [n for n, request in enumerate(model.requests) if "same result" in request.last]


async def test_it_is_told_after_three_and_stopped_at_twenty(runtime):
    boundary, ran, warned = await loop(runtime, [Call("work")])
    assert (boundary.failure.code, ran, warned) == ("limit_exceeded", 20, [3])
    assert "limits.max_repeats" in boundary.failure.message


@pytest.mark.parametrize(
    ("calls", "result", "executions"),
    [
        ([Call("work", n=1), Call("work", n=2)], lambda n: "the same", 8),
        ([[Call("work", n=1), Call("work", n=2)], [Call("work", n=2), Call("work", n=1)]], lambda n: "the same", 8),
        ([Call("work")], lambda n: "line\n" * 20_000, 4),
        ([[Call("work")] * 3], lambda n: "the same", 6),
        ([[Call("work"), AGAIN]], lambda n: "the same", 4),
        ([Call("work"), AGAIN], lambda n: "the same", 4),
    ],
    ids=["taking turns", "several at once", "a result that is cut", "the same at once", "with a route", "via a route"],
)
async def test_other_loops_are_stopped_too(runtime, calls, result, executions):
    boundary, ran, _ = await loop(runtime, calls, result, limits={"max_repeats": 4})
    assert (boundary.failure.code, ran) == ("limit_exceeded", executions)


async def test_a_read_only_call_is_told_but_may_go_on(runtime):
    boundary, ran, warned = await loop(runtime, [Call("work")], steps=8, limits={"max_repeats": 4}, read_only=True)
    assert (boundary.type, ran, warned) == ("completed", 8, [3])


@pytest.mark.parametrize(
    ("calls", "result"),
    [
        ([Call("work")], lambda n: f"{n} left"),
        ([Call("work", n=n if n % 2 else 0) for n in range(12)], lambda n: "the same"),
    ],
    ids=["new results", "new calls in between"],
)
async def test_progress_is_no_loop(runtime, calls, result):
    boundary, _, warned = await loop(runtime, calls, result, steps=12, limits={"max_repeats": 4})
    assert (boundary.type, warned) == ("completed", [])
