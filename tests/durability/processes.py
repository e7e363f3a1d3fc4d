"""Real processes to kill, freeze and drain. None outlives the process that started it."""

import asyncio
import json
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

from rowan_temporal import RowanError
from rowan_temporal.hosting.supervisor import die_with_parent
from tests.durability.ledger import Ledger
from tests.support import until

ROOT = Path(__file__).parents[2]
START_SECONDS = 120


class Process:
    """Runs `python -m module`, which hands its coroutine function to `run_main`."""

    def __init__(self, module, ledger, **options):
        self._ledger = ledger
        command = [sys.executable, "-m", module, str(ledger.folder), json.dumps(options)]
        environ = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
        with (ledger.folder / "processes.log").open("ab") as log:
            self._popen = subprocess.Popen(command, cwd=ROOT, env=environ, stdout=log, stderr=log)
        self.pid = self._popen.pid

    @property
    def exit_code(self):
        return self._popen.poll()

    @property
    def is_ready(self):
        return any(entry["pid"] == self.pid for entry in self._ledger.read("ready"))

    async def ready(self):
        await until(lambda: self.is_ready or self.exit_code is not None, START_SECONDS)
        assert self.is_ready, f"The process ended with {self.exit_code}. See {self._ledger.folder}/processes.log."
        return self

    async def ended(self, seconds=90):
        await until(lambda: self.exit_code is not None, seconds)
        return self.exit_code

    def send(self, number):
        self._popen.send_signal(number)

    def kill(self):
        self._popen.kill()
        self._popen.wait()


def run_main(main):
    die_with_parent()
    logging.basicConfig(format="%(asctime)s %(process)d %(levelname)s %(name)s %(message)s")
    asyncio.run(main(Ledger(sys.argv[1]), **json.loads(sys.argv[2])))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


async def insist(attempt, also=()):
    """Repeat a call through an outage, as its error invites the caller to."""
    while True:
        try:
            return await attempt()
        except RowanError as error:
            if error.code not in ("store_unavailable", "temporal_unavailable", *also):
                raise
        await asyncio.sleep(0.2)
