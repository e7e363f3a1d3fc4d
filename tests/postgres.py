"""A real PostgreSQL server for the tests, on loopback."""

import asyncio
import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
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


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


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


@contextlib.contextmanager
def pgbouncer(server, **settings):
    """A PgBouncer before this server. Gives a function from a database's own URL to its URL through the pooler."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="rowan-pgbouncer-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "users").write_text(f'"rowan" "{PASSWORD}"\n')
        own = {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_file": folder / "users"}
        lines = [f"{key} = {value}" for key, value in (own | settings).items()]
        config = ["[databases]", f"* = host=127.0.0.1 port={server.port}", "[pgbouncer]", *lines]
        (folder / "pgbouncer.ini").write_text("\n".join(config))
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        process = subprocess.Popen([find_pgbouncer(), "-q", "pgbouncer.ini"], cwd=folder, user=user)
        try:
            while not _listens(port):
                assert process.poll() is None, "PgBouncer did not start"
                time.sleep(0.02)
            yield lambda url: url.replace(f":{server.port}/", f":{port}/")
        finally:
            process.kill()
            process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
