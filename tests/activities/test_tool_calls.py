"""The state table of tool calls, row by row."""

import asyncio
import dataclasses
import datetime
import re
import sys
import threading

import pytest

from rowan_temporal import Skill, Tool, ToolContext, ToolError, ToolResult, tool
from rowan_temporal.activities import delivery, planning
from rowan_temporal.testing import Call
from tests.support import ask, blocked_on, call_states, events_of, histories, load, make_agent, scheduled, until
from tests.tools.test_bash import HOLD, any_alive

RAN = ("pending", "running")


async def test_values_and_ordinary_failures_go_back_to_the_model(runtime, model):
    @dataclasses.dataclass
    class Receipt:
        day: datetime.date
        rate: float

    def act(how: str):
        if how == "raise":
            raise ToolError("no such order")
        return {"value": Receipt(datetime.date(2027, 1, 2), float("nan")), "flag": ToolResult(ok=False, content="no")}[
            how
        ]

    model.add([Call("act", how=how) for how in ("value", "raise", "flag", 7)] + [Call("missing")], "done")
    run, boundary = await ask(runtime, await make_agent(runtime, model, tools=[act]))

    assert boundary.type == "completed"
    assert [states[1:] for states in await call_states(run)] == [
        (*RAN, "completed"),
        (*RAN, "failed"),
        (*RAN, "failed"),
        ("pending", "failed"),
        ("pending", "failed"),
    ]
    value, raised, flagged, invalid, unknown = model.requests[1].results
    assert value == '{"day": "2027-01-02", "rate": null}'
    assert "no such order" in raised and "no" in flagged and "Invalid arguments" in invalid and "act" in unknown


@pytest.mark.parametrize("fault", [RuntimeError("bad \0 \ud800"), SystemExit(1), asyncio.CancelledError(), "timeout"])
async def test_an_unknown_effect_fails_the_run_once_and_the_next_run_is_told(runtime, model, tmp_path, fault):
    ledger = tmp_path / "ledger"

    @tool(timeout=0.3)
    async def pay():
        with ledger.open("a") as file:
            file.write("paid\n")
        if fault == "timeout":
            await asyncio.sleep(60)
        raise fault

    model.add([Call("pay"), Call("pay")], "I will check.")
    agent = await make_agent(runtime, model, tools=[pay])
    run, boundary = await ask(runtime, agent)

    assert await call_states(run) == [("pay", *RAN, "indeterminate"), ("pay", "pending", "failed")]
    first_call = (await events_of(run, "tool_state_changed"))[0].tool_call.id
    assert (boundary.failure.code, boundary.failure.tool_call_ids) == ("tool_indeterminate", [first_call])
    assert (await ask(runtime, agent))[1].type == "completed"
    assert "may or may not have taken effect" in model.requests[1].results[0]
    assert ledger.read_text() == "paid\n"


async def test_a_read_only_tool_that_breaks_is_an_ordinary_failure(runtime, model):
    @tool(read_only=True, timeout=2)
    async def look(hang: bool):
        await asyncio.sleep(60 if hang else 0)
        raise OSError("disk")

    model.add([Call("look", hang=True), Call("look", hang=False)], "done")
    run, boundary = await ask(runtime, await make_agent(runtime, model, tools=[look]))
    assert (boundary.type, await call_states(run)) == ("completed", [("look", *RAN, "failed")] * 2)
    assert "timed out" in model.requests[1].results[0] and "disk" in model.requests[1].results[1]


@pytest.mark.parametrize(("faults", "state"), [(2, "completed"), (9, "indeterminate")])
async def test_an_idempotent_tool_runs_again_under_the_same_id(runtime, model, faults, state):
    ids = []

    @tool(idempotent=True)
    async def pay(ctx: ToolContext):
        ids.append(ctx.tool_call_id)
        if len(ids) <= faults:
            raise ConnectionError

    model.add(Call("pay"), *["done"] * (state == "completed"))
    run, _ = await ask(runtime, await make_agent(runtime, model, tools=[pay]))
    assert (await call_states(run), len(ids), len(set(ids))) == ([("pay", *RAN, state)], 3, 1)


@pytest.mark.parametrize(("read_only", "state"), [(False, "indeterminate"), (True, "failed")])
async def test_cancel_during_a_call(runtime, model, read_only, state):
    started = threading.Event()

    @tool(read_only=read_only)
    def stuck():
        started.set()
        threading.Event().wait(20)

    model.add(Call("stuck"))
    run = await runtime.start(await make_agent(runtime, model, tools=[stuck]), "go")
    await until(started.is_set)
    assert (await run.cancel()).type == "cancelled"
    assert await call_states(run) == [("stuck", *RAN, state)]


async def test_a_cancelled_command_is_killed_and_is_an_ordinary_failure(runtime, model, tmp_path):
    model.add(Call("bash", command=f"{HOLD}; echo started; sleep 300"))
    run = await runtime.start(await make_agent(runtime, model, cwd=tmp_path), "go")
    async for event in run.observe():
        if event.kind == "tool_state_changed" and event.progress:
            break
    await run.cancel()
    last = (await events_of(run, "tool_state_changed"))[-1].tool_call
    assert (last.state, "partly" in last.result.content) == ("failed", True)
    await until(lambda: not any_alive(tmp_path))


async def test_calls_run_in_order_and_read_only_neighbours_together(runtime, model):
    log, both = [], asyncio.Barrier(2)

    @tool(read_only=True)
    async def look(n: int):
        await both.wait()
        await asyncio.sleep(0.1 / n)
        log.append(n)
        return n

    @tool
    async def change(n: int):
        log.append(n)
        return n

    model.add([Call("change", n=0), Call("look", n=1), Call("look", n=2), Call("change", n=3)], "done")
    await ask(runtime, await make_agent(runtime, model, tools=[look, change]))
    assert (log, model.requests[1].results) == ([0, 2, 1, 3], ["0", "1", "2", "3"])


@pytest.mark.parametrize(
    ("placement", "expected"),
    [("auto", ["model", "tool", "model", "model"]), ("regular", ["model", "tool"] * 2 + ["model"]), ("local", [])],
)
async def test_placement_decides_which_steps_are_regular_activities(
    open_runtime, model, placement, expected, monkeypatch
):
    async def quick():
        return "ok"

    monkeypatch.setattr(planning, "QUICK_SECONDS", 60)  # However busy the machine is.
    monkeypatch.setattr(delivery, "HAND_OVER_AFTER", 60)
    runtime = await open_runtime(placement=placement)
    model.add(Call("quick"), Call("quick"), "done")
    run, _ = await ask(runtime, await make_agent(runtime, model, tools=[quick]))
    regular = [name.removeprefix("rowan.") for name in scheduled((await histories(runtime, run))[0])]
    assert [name for name in regular if name in ("model", "tool")] == expected


async def test_a_quick_tool_that_turns_out_slow_becomes_a_regular_activity_and_runs_once(runtime, model):
    calls = []

    @tool(quick=True)
    async def slow():
        calls.append(1)
        await asyncio.sleep(2.5)

    model.add(Call("slow"), "done")
    run, _ = await ask(runtime, await make_agent(runtime, model, tools=[slow]))
    assert (calls, await call_states(run)) == ([1], [("slow", *RAN, "completed")])
    assert "rowan.tool" in scheduled((await histories(runtime, run))[0])


async def test_a_tool_or_an_agent_can_be_bound_to_a_task_queue(runtime, open_runtime, model):
    def where(place, **options):
        return tool(name="where", **options)(lambda: place)

    special = await open_runtime(task_queue=f"{runtime.task_queue}-special")
    await load(special, tools=[where("special", task_queue=special.task_queue)])
    model.add(Call("where"), "done", Call("where"), "done")
    await ask(runtime, await make_agent(runtime, model, tools=[where("main", task_queue=special.task_queue)]))
    await ask(runtime, await make_agent(runtime, model, tools=[where("main")], task_queue=special.task_queue))
    assert [model.requests[n].results for n in (1, 3)] == [["special"], ["special"]]


async def test_a_worker_without_the_cwd_leaves_the_step_until_it_has_it(runtime, model, tmp_path):
    model.add(Call("write", path="a.txt", content="hi"), "done")
    run = await runtime.start(await make_agent(runtime, model, cwd=tmp_path / "later"), "go")
    await blocked_on(run, "cwd")
    (tmp_path / "later").mkdir()
    assert (await run.wait()).type == "completed"
    assert (tmp_path / "later/a.txt").read_text() == "hi"


async def test_the_context_tells_a_tool_its_tenant(runtime, model):
    async def whoami(args, ctx):
        return [ctx.agent_id, ctx.run_id, ctx.agent_metadata, ctx.run_metadata, args]

    model.add(Call("whoami", a=1), "done")
    await load(runtime, tools=[Tool(name="whoami", description="", parameters={"type": "object"}, execute=whoami)])
    agent = await runtime.create_agent(
        {"model": model.config(), "resource_view": {"tools": ["test"]}}, metadata={"t": 1}
    )
    run, _ = await ask(runtime, agent, metadata={"u": 2})
    result = (await events_of(run, "tool_state_changed"))[-1].tool_call.result
    assert result.content == [agent, run.id, {"t": 1}, {"u": 2}, {"a": 1}]


async def test_progress_is_presented_coalesced_and_never_stored(runtime, model):
    watching = threading.Event()

    @tool(present=lambda args, progress: {"title": f"{args['n']}: {progress.progress:g}" if progress else "finished"})
    def count(n: int, ctx):
        watching.wait(10)
        ctx.report_progress({"progress": float("inf")})
        for done in range(1, n + 1):
            ctx.report_progress({"progress": done, "total": n, "_meta": {"k": 1}})

    model.add(Call("count", n=500), "done")
    run, seen = await runtime.start(await make_agent(runtime, model, tools=[count]), "go"), []
    async for event in run.observe():
        watching.set()
        seen += [event] if event.kind == "tool_state_changed" else []

    reports = [event for event in seen if event.durability == "transient"]
    assert 0 < len(reports) < 100
    assert (reports[-1].progress.meta, reports[-1].tool_call.presentation.title) == ({"k": 1}, "500: 500")
    assert seen[-1].tool_call.presentation.title == "finished"
    assert all(event.durability == "durable" for event in await events_of(run))


async def test_a_cut_result_can_be_read_on_but_only_by_its_own_agent(runtime, model, tmp_path):
    def dump():
        return "".join(f"line {n}\n" for n in range(20_000))

    def read_on(request):
        return Call("read", path=re.search(r"result://\w+", model.requests[1].last)[0], offset=19_999)

    model.add(Call("dump"), read_on, Call("read", path=sys.executable), "done", read_on, "done")
    await ask(runtime, await make_agent(runtime, model, tools=[dump]))
    await ask(runtime, await make_agent(runtime, model, skills=[Skill(name="s")]))

    assert (model.requests[0].tools, model.requests[1].tools) == (["dump"], ["dump", "read"])
    cut, rest, outside = model.requests[3].results
    assert len(cut) <= 50_000 and "result://" in cut and "line 19999" in rest and "no tool" in outside
    assert "line" not in model.requests[5].results[0]


async def test_an_oversized_result_is_still_a_completed_call(runtime, model):
    model.add(Call("flood"), "done")
    run, _ = await ask(runtime, await make_agent(runtime, model, tools=[tool(name="flood")(lambda: "x" * (17 << 20))]))
    assert await call_states(run) == [("flood", *RAN, "completed")]
    assert "Only its start was kept" in model.requests[1].results[0]


async def test_close_lets_a_tool_finish_within_its_grace_and_hands_over_a_repeatable_one(open_runtime, model):
    log = []

    def define(name, seconds, **flags):
        async def work():
            log.append(name)
            await asyncio.sleep(seconds if log.count(name) == 1 else 0)

        return tool(name=name, **flags)(work)

    tools = [define("short", 0.7), define("long", 60), define("safe", 60, idempotent=True)]
    first, runs = await open_runtime(), []
    for each in tools[::-1]:
        model.add(Call(each.name))
        runs.insert(0, (await first.start(await make_agent(first, model, tools=tools), "go")).id)
        await until(lambda each=each: each.name in log)
    model.add("done", "done")
    await first.close(grace=4)

    second = await open_runtime(bootstrap=lambda r: load(r, tools=tools))
    assert [(await second.run(id).wait()).type for id in runs] == ["completed", "failed", "completed"]
    assert sorted(log) == ["long", "safe", "safe", "short"]
