"""A worker process, under default settings."""

import asyncio

from rowan_temporal import serve
from rowan_temporal.activities import asking
from rowan_temporal.workflows import visit
from tests.durability.app import load_app
from tests.durability.processes import die, insist, run_main
from tests.support import MODEL_WAITS, until


def die_on_request(change):
    """A Run's `die_after` metadata kills its worker right after its first `tool`, or the `run`, is committed."""
    moment = change.run.metadata.get("die_after")
    settles = any(entry.kind == "tool_state_changed" and "reply" in entry.body for entry in change.entries)
    if (moment == "tool" and settles and change.run.tool_call_count == 1) or (moment == "run" and change.finishes):
        die()


async def main(ledger, store, temporal=None, slowest=0, continue_at=visit.CONTINUE_AT_EVENTS, late=False, speed=1):
    """A `late` worker serves first, and loads its code when `code` is released."""
    visit.CONTINUE_AT_EVENTS = continue_at
    for name in MODEL_WAITS:
        setattr(asking, name, getattr(asking, name) / speed)
    announcing = []

    async def announce(runtime):
        while not (await runtime.health()).serving:
            await asyncio.sleep(0.05)
        ledger.add("ready", address=runtime.temporal.service_client.config.target_host)
        if late:
            await until(lambda: not ledger.holds("code"), None)
            await load_app(runtime, ledger, slowest=slowest)

    async def bootstrap(runtime):
        if not late:
            await load_app(runtime, ledger, slowest=slowest)
        runtime._assembly.services.records.runs.on_commit.append(die_on_request)
        announcing.append(asyncio.create_task(announce(runtime)))

    async def attempt():
        try:
            await serve(bootstrap, store=store, temporal=temporal)
        except Exception as error:
            if announcing and announcing[-1].done():
                raise SystemExit(f"The worker stopped after it had begun to serve: {error!r}") from error
            while announcing:
                announcing.pop().cancel()
            raise

    await insist(attempt)


if __name__ == "__main__":
    run_main(main)
