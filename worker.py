"""The deployable worker. It is configured by its environment: see docs/deployment.md."""

import asyncio
import logging
import sys
from pathlib import Path

from activities import payments, policy
from rowan_temporal import InvalidArgument, Loader, RowanError, serve
from workflows.ticket import AnswerTicket

WORKFLOWS = Path(__file__).parent / "workflows"


async def bootstrap(registry: Loader) -> None:
    await registry.load_extensions(source_id="app", values=[policy])
    await registry.load_tools(source_id="app", values=[payments.refund])
    loaded = [
        await registry.load_agents(source_id="app", directory=WORKFLOWS / "agents"),
        await registry.load_phases(source_id="coding", directory=WORKFLOWS / "coding"),
        await registry.load_phases(source_id="review", directory=WORKFLOWS / "review"),
    ]
    # Loading skips a broken file. A deploy should stop at one.
    if broken := [f"{file.path}:{file.line}: {file.reason}" for result in loaded for file in result.skipped]:
        raise InvalidArgument("\n".join(broken))


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("rowan_temporal").setLevel(logging.INFO)
    try:
        asyncio.run(serve(bootstrap, workflows=[AnswerTicket]))
    except RowanError as error:
        sys.exit(f"{error.code}: {error}")
