"""A real PostgreSQL server for the tests, on loopback."""

import asyncio
import glob
import os
import shutil
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg

from rowan_temporal.hosting.embedded import free_port

PASSWORD = "canary-store-password"


def find_postgres():
    """The folder of `initdb`, or None."""
    places = [
        os.environ.get("ROWAN_TEST_POSTGRES_BIN", ""),
        *glob.glob("/usr/lib/postgresql/*/bin"),
        os.environ["PATH"],
    ]
    found = shutil.which("initdb", path=os.pathsep.join(filter(None, places)))
    return found and Path(found).resolve().parent


class PostgresServer:
    def __init__(self, *, durable=False):
        self.port = free_port()
        self._bin, self._durable = find_postgres(), durable
        self._folder = Path(tempfile.mkdtemp(prefix="rowan-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.

    def __enter__(self):
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-D", "data", "-U", "rowan", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={'on' if self._durable else 'off'}"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-w", "-o", options, "start")

    def crash(self):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def url(self, database):
        return f"postgresql://rowan:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"

        async def create():
            connection = await asyncpg.connect(self.url("postgres"))
            await connection.execute(f"CREATE DATABASE {name}")
            await connection.close()

        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, create()).result()
        return self.url(name)

    def _run(self, program, *args):
        subprocess.run([self._bin / program, *args], cwd=self._folder, user=self._user, check=True, capture_output=True)
