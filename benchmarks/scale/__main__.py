"""Usage: python -m benchmarks.scale [CASE ...]. Each case runs in a new process, with servers of its own."""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.scale import features, large_store, latency, load
from benchmarks.scale.rig import Rig
from benchmarks.servers import model_server
from rowan_temporal.testing import TemporalServer
from tests.postgres import PostgresServer

CASES = {
    case.__name__: case
    for case in (
        *(latency.steps, latency.thin, latency.deltas, latency.first_token, latency.sizes, features.features),
        *(load.throughput, load.streams, load.long_run, large_store.large_store, load.waiting),
    )
}


def main(names: list[str]) -> None:
    if unknown := set(names) - CASES.keys():
        sys.exit(f"No case {min(unknown)}. Choose from: {', '.join(CASES)}.")
    if len(names) != 1:
        for name in names or CASES:
            subprocess.run([sys.executable, "-m", "benchmarks.scale", name], check=True)
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        model_server(Path(folder)) as model,
        TemporalServer() as temporal,
        PostgresServer(durable=True) as postgres,
    ):
        rig = Rig(
            Path(folder), temporal.address, temporal.process.pid, model.removesuffix("/v1"), postgres.new_database
        )
        print(names[0], json.dumps(asyncio.run(CASES[names[0]](rig))), flush=True)


main(sys.argv[1:])
