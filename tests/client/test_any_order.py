"""Start, answer, cancel and restart in random orders, on the real runtime."""

import asyncio
from collections import Counter

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import rowan_temporal as rowan
from rowan_temporal.testing import Call, ScriptedModel
from tests.invariants import check_log
from tests.support import events_of, load, make_agent

picks = st.integers(0, 7)


def respond(call):
    if call.last == "pay":
        return [Call("pay"), Call("pay")]
    return Call("route", decision=[{"phase": "confirm"}]) if call.last == "confirm" else "done"


async def confirm(ctx):
    return str(await ctx.interaction.ask(prompt="Sure?"))


def test_any_order_keeps_the_state_tables_and_the_event_log(temporal_server, store):
    effects, done = Counter(), Counter()
    pay = rowan.tool(name="pay")(lambda ctx: effects.update([ctx.tool_call_id]))
    resources = {"tools": [pay], "phases": [rowan.Phase(name="confirm", run=confirm)]}

    def open_runtime():
        return rowan.AgentRuntime.init(store, temporal_server.address, bootstrap=lambda r: load(r, **resources))

    class AnyOrder(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.runtime = wait(open_runtime())
            self.agents = [wait(make_agent(self.runtime, model, **resources, approve=["pay"])) for _ in range(2)]
            self.runs, self.restarts = [], 0

        def pick(self, n):
            return self.runtime.run(self.runs[n % len(self.runs)])

        @rule(agent=st.integers(0, 1), text=st.sampled_from(["pay", "confirm", "chat"]))
        def start(self, agent, text):
            self.runs.append(wait(self.runtime.start(self.agents[agent], text)).id)

        @precondition(lambda self: self.runs)
        @rule(n=picks, value=st.booleans())
        def answer(self, n, value):
            wait(asyncio.sleep(0.1))
            for run in wait(self.runtime.list_runs(states=["input_required"])).items[:1]:
                question = run.interactions[n % len(run.interactions)]
                wait(self.runtime.run(run.id).respond_interaction(question.id, value))

        @precondition(lambda self: self.runs)
        @rule(n=picks)
        def cancel(self, n):
            done[wait(self.pick(n).cancel()).type] += 1

        @precondition(lambda self: self.runs and self.restarts < 2)
        @rule()
        def restart(self):
            wait(self.runtime.close())
            self.runtime, self.restarts = wait(open_runtime()), self.restarts + 1
            done["restart"] += 1

        def teardown(self):
            try:
                wait(self.check())
            finally:
                wait(self.runtime.close())

        async def check(self):
            last_end = {}
            for run in map(self.runtime.run, self.runs):
                while (boundary := await run.wait()).type == "input_required":
                    await run.respond_interaction(boundary.interactions[0].id, True)
                assert boundary.type != "failed"
                events, snapshot = await events_of(run), await run.snapshot()
                moves = [(e.tool_call.id, e.tool_call.state) for e in events if e.kind == "tool_state_changed"]
                calls = check_log([e.to_state for e in events if e.kind == "run_state_changed"], moves)
                assert all(effects[id] <= (state != "failed") for id, state in calls.items())
                if snapshot.began_at:
                    assert snapshot.began_at >= last_end.get(snapshot.agent_id, snapshot.began_at)
                    last_end[snapshot.agent_id] = snapshot.finished_at

    quick = settings(
        max_examples=4,
        stateful_step_count=16,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with asyncio.Runner() as runner, ScriptedModel(respond=respond) as model:
        wait = runner.run
        run_state_machine_as_test(AnyOrder, settings=quick)
    assert effects and done["restart"] and done["cancelled"]
