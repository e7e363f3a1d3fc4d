"""Write this release's stores, with Runs waiting in them: `python -m tests.durability.make_fixtures`.

Every later release must open and finish them, so once a release is out, its archive is never written again.
"""

import asyncio
import contextlib
import io
import os
import re
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from temporalio.client import Client

from rowan_temporal.testing import TemporalServer
from tests.durability.app import agent_config
from tests.durability.processes import ROOT
from tests.durability.rig import Rig, answer, endings
from tests.postgres import PostgresServer, find_postgres
from tests.support import until

FIXTURES = Path(__file__).with_name("fixtures")
# The stored configuration must not name a port, so the model is found through its provider's variables.
MODEL = {"provider": "openai", "id": "scripted", "protocol": "openai-completions"}


def model_environment(model):
    return {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "scripted-key"}


async def leave_runs_waiting(rig):
    runtime = await rig.worker()

    async def start(text, agent=None):
        kind, job = text.partition(":")[0].split()
        agent = agent or await runtime.create_agent(agent_config(MODEL, kind))
        return await runtime.start(agent, text, metadata={"job": job})

    approval, phase = await start("job approval: pay refund tip"), await start("code phase: pay ask ask tip")
    await start("job queued: pay", (await approval.snapshot()).agent_id)
    parent = await start("job parent: cashier")
    await answer(phase, "before")
    assert await endings(approval, phase, parent) == ["input_required"] * 3

    async def is_still():
        handles = [runtime.temporal.get_workflow_handle(run.id) for run in (approval, phase, parent)]
        return not any([(await h.describe()).raw_description.HasField("pending_workflow_task") for h in handles])

    await until(is_still)
    await runtime.close()


def compacted(database):
    """The file alone, without its log or the remains of deleted rows."""
    copy = database.with_suffix(".copy")
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.execute("VACUUM INTO ?", [str(copy)])
    return copy.read_bytes()


def without_host(database):
    """The server's own workers put the host's name in their sticky queues, which are disposable, and identities."""
    host = socket.gethostname().encode()
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        for table in ("task_queues", "task_queues_v2"):
            connection.execute(f"DELETE FROM {table} WHERE instr(task_queue_id, ?)", [host + b":"])
    return re.sub(rb"(?<=\d@)" + re.escape(host), b"x" * len(host), compacted(database))


def dump(url):
    command = [find_postgres() / "pg_dump", "--no-owner", "--no-privileges", "--inserts", url]
    lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines(keepends=True)
    return b"".join(line for line in lines if not line.startswith((b"--", b"\\")))  # Plain SQL, with no psql commands.


def check_anonymous(files, folder):
    host = socket.gethostname()
    # A name of a few letters turns up in binary data by chance, so it is sought as Temporal writes it.
    names = [host] if len(host) > 5 else [f"@{host}", f"{host}:"]
    words = [*names, folder, ROOT, Path.home(), sys.prefix, sys.base_prefix]
    for name, data in files.items():
        if found := [word for word in map(str, words) if word.encode() in data]:
            raise SystemExit(f"{name} holds {found}, which belongs to this machine. Nothing was written.")


async def main(folder):
    # Temporal records its database's path as it was given.
    with contextlib.chdir(folder), PostgresServer() as postgres, TemporalServer(Path("temporal.db")) as server:
        url = postgres.new_database()
        for store in (str(folder / "rowan.db"), url):
            async with Rig(folder) as rig:
                os.environ.update(model_environment(rig.model))
                rig.where = {"store": store, "temporal": await Client.connect(server.address, identity="fixture")}
                await leave_runs_waiting(rig)
        files = {"postgres.sql": dump(url)}
    files |= {
        "rowan.db": compacted(folder / "rowan.db"),
        "rowan.db.d/temporal.db": without_host(folder / "temporal.db"),
    }
    check_anonymous(files, folder)

    FIXTURES.mkdir(exist_ok=True)
    path = FIXTURES / f"{version('rowan-temporal')}.tar.xz"
    with tarfile.open(path, "w:xz") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    print(f"Wrote {path}, {path.stat().st_size:,} bytes.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
