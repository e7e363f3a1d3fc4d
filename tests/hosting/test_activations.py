import threading

from rowan_temporal import Phase, tool
from rowan_temporal.testing import Call
from tests.support import ask, make_agent, on_one_store


@on_one_store
async def test_only_a_run_that_reaches_a_code_phase_gets_a_thread(runtime, model):
    async def where(ctx):
        return threading.current_thread().name

    def threads():
        return {thread for thread in threading.enumerate() if thread.name.startswith("rowan-workflow")}

    phases = [Phase(name="talk", target="more"), Phase(name="more"), Phase(name="lead", target="code")]
    resources = {"phases": [*phases, Phase(name="code", run=where)], "tools": [tool(name="work")(lambda: "ok")]}
    model.add(Call("work"), "talked", "done", "led")
    before = threads()
    assert (await ask(runtime, await make_agent(runtime, model, entry="talk", **resources)))[1].type == "completed"
    assert threads() <= before
    _, boundary = await ask(runtime, await make_agent(runtime, model, entry="lead", **resources))
    assert boundary.outcome.message.startswith("rowan-workflow")


@on_one_store
async def test_a_code_phase_that_never_awaits_fails_its_run_and_not_the_worker(runtime, model):
    async def spin(ctx):
        while True:
            pass

    model.add("led", "still here")
    phases = [Phase(name="lead", target="spin"), Phase(name="spin", run=spin)]
    _, boundary = await ask(runtime, await make_agent(runtime, model, entry="lead", phases=phases))
    assert "without awaiting" in boundary.failure.message
    assert (await ask(runtime, await make_agent(runtime, model)))[1].outcome.message == "still here"
