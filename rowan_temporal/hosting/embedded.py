"""The embedded Temporal server: one for each folder, shared by its users, and gone with the last of them.

Three file locks in the folder coordinate them, and the kernel releases each when its holder dies:

    users.lock  shared by every user; the supervisor kills the server once it gets it exclusively
    alive.lock  held by the supervisor and the server, for as long as they run
    turn.lock   held by the one user who is starting the server or leaving it
"""

import asyncio
import contextlib
import fcntl
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import timedelta
from pathlib import Path
from typing import IO, TypeVar

from pydantic import ValidationError

from ..domain.errors import TemporalUnavailable
from ..domain.records import Record
from .binary import find_temporal

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
SERVER_ENV = {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
# What an interpreter or a version manager's shim needs in order to start. No credential is among them.
INHERITED_ENV = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
SEARCH_ATTRIBUTES = ("RowanAgent", "RowanDefinition", "RowanState", "RowanPhase")
DYNAMIC_CONFIG = (
    # As shipped, the dev server adds about 100 ms to each activity.
    "history.transferProcessorMaxPollRPS=1000",
    "system.enableActivityEagerExecution=true",
    "system.enableEagerWorkflowStart=true",
    # As shipped, a workflow younger than a second has to wait before it continues as new.
    'history.workflowIdReuseMinimalInterval="0s"',
    # Otherwise a task can go to the last poll of a worker that has closed, and waits there until it times out.
    "frontend.enableCancelWorkerPollsOnShutdown=true",
    # A blocked Run goes on soon after its code comes back.
    'history.workflowTaskRetryMaxInterval="1s"',
)
START_SECONDS = 60
LEAVE_SECONDS = 3
WATCH_SECONDS = 0.5
POLL_SECONDS = 0.005


def server_command(binary: Path | str, *, port: int, db: Path | str, ui_port: int | None = None) -> list[str]:
    """The tuned dev server, on loopback. Run it with `SERVER_ENV` in its environment."""
    command = [str(binary), "server", "start-dev", "--ip", HOST, "--port", str(port)]
    command += ["--db-filename", str(db), "--sqlite-pragma", "journal_mode=WAL"]
    command += ["--headless"] if ui_port is None else ["--ui-port", str(ui_port)]
    for setting in DYNAMIC_CONFIG:
        command += ["--dynamic-config-value", setting]
    for name in SEARCH_ATTRIBUTES:
        command += ["--search-attribute", f"{name}=Keyword"]
    return command


def free_port(preferred: int = 0) -> int:
    """A port on loopback that nothing listens on: `preferred` if possible."""
    try:
        with socket.create_server((HOST, preferred)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        if not preferred:
            raise
        return free_port()


class _Ports(Record):
    server: int = 0
    ui: int = 0


class _Program(Record):
    """A `temporal` program. `stamp` tells that it is unchanged without running it."""

    path: str = ""
    stamp: tuple[int, int] = (0, 0)
    version: str = "an unknown version"


class _Exited(TemporalUnavailable):
    """The server ended before it served."""


async def join(folder: Path, *, has_unfinished_runs: Callable[[], Awaitable[bool]]) -> "EmbeddedServer":
    """Use the server of this folder, starting it if nobody else has."""
    try:
        server = EmbeddedServer(folder.absolute(), has_unfinished_runs)
        try:
            await server._enter()
        except BaseException:
            await server.leave()
            raise
    except OSError as error:
        raise TemporalUnavailable(f"Cannot run the embedded Temporal server in {folder}: {error}") from error
    return server


class EmbeddedServer:
    """One user's hold on the server."""

    def __init__(self, folder: Path, has_unfinished_runs: Callable[[], Awaitable[bool]]) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder
        self._database = folder / "temporal.db"
        self._log = folder / "server.log"
        self._has_unfinished_runs = has_unfinished_runs
        self._users, self._alive, self._turn = (
            (folder / f"{name}.lock").open("ab") for name in ("users", "alive", "turn")
        )
        self._ports = _Ports()
        self._watcher: asyncio.Task[None] | None = None
        self._left = False

    @property
    def address(self) -> str:
        return f"{HOST}:{self._ports.server}"

    @property
    def ui_url(self) -> str:
        return f"http://{HOST}:{self._ports.ui}"

    async def leave(self) -> None:
        """Repeatable. The last user waits, briefly, until the server is gone."""
        if self._left:
            return
        self._left = True
        with self._users, self._alive, self._turn, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LEAVE_SECONDS):
                if self._watcher:
                    self._watcher.cancel()
                    await asyncio.wait([self._watcher])
                fcntl.flock(self._users, fcntl.LOCK_UN)  # Closing would not do if a forked child has the file too.
                if self._is_running():
                    async with self._my_turn():
                        while self._is_running() and not self._has_users():
                            await asyncio.sleep(POLL_SECONDS)

    async def _enter(self) -> None:
        await _lock(self._users, fcntl.LOCK_SH)
        async with self._my_turn():
            self._ports = _load(self._folder / "ports.json", _Ports)
            if not await self._serves():
                await self._start(may_move=True)
        self._watcher = asyncio.create_task(self._watch(), name="rowan-embedded-server")

    async def _watch(self) -> None:
        """Bring a server that died back on the same port, where its clients are already retrying."""
        delay = WATCH_SECONDS
        while True:
            await asyncio.sleep(delay)
            try:
                if not self._is_running():
                    async with self._my_turn():
                        if not self._is_running():
                            logger.warning("The embedded Temporal server died; restarting it. See %s.", self._log)
                            await self._start(may_move=False)
                delay = WATCH_SECONDS
            except Exception as error:
                logger.error("Could not restart the embedded Temporal server: %s", error)
                delay = min(delay * 2, 30)

    async def _start(self, *, may_move: bool) -> None:
        """Temporal does not promise that one version opens the database of another, and no database is deleted."""
        binary = await find_temporal()
        writer = _load(self._folder / "writer.json", _Program)
        had_database = self._database.exists()
        try:
            await self._launch(binary, writer, may_move)
        except _Exited as failure:
            if not had_database or not may_move:
                raise
            if not await self._has_unfinished_runs():
                await self._launch_on_new_database(binary, writer)
            elif writer.path != str(binary) and _stamp(Path(writer.path)) == writer.stamp:
                logger.warning("%s cannot open %s; using %s, which wrote it.", binary, self._database, writer.path)
                await self._launch(Path(writer.path), writer, may_move)
            else:
                raise TemporalUnavailable(
                    f"{binary} cannot open {self._database}, which has unfinished Runs and was written by "
                    f"{writer.version}. Set ROWAN_TEMPORAL_BIN to that version until they finish. {failure}"
                ) from None

    async def _launch_on_new_database(self, binary: Path, writer: _Program) -> None:
        kept = self._folder / f"temporal-{time.time_ns()}.db"
        _move_database(self._database, kept)
        try:
            await self._launch(binary, writer, may_move=True)
        except _Exited:
            _move_database(kept, self._database)  # The database was not at fault.
            raise
        logger.warning("%s could not open its database and began a new one. The old one is %s.", binary, kept)

    async def _launch(self, binary: Path, writer: _Program, may_move: bool) -> None:
        # The last ports are preferred, so links to the UI stay good. Another process may take one before the server
        # binds it, hence the second try.
        for _ in range(2):
            port = free_port(self._ports.server) if may_move else self._ports.server
            self._ports = _Ports(server=port, ui=free_port(self._ports.ui))
            (self._folder / "ports.json").write_text(self._ports.model_dump_json())
            await self._spawn(server_command(binary, port=port, db=self._database, ui_port=self._ports.ui))
            if (str(binary), _stamp(binary)) != (writer.path, writer.stamp):
                writer = await asyncio.to_thread(_identify, binary)
            if await self._serves():
                (self._folder / "writer.json").write_text(writer.model_dump_json())
                return
        said = self._log.read_text(errors="replace")[-1000:].strip()
        raise _Exited(f"The embedded Temporal server ({binary}) ended as it started. {self._log} says: {said}")

    async def _spawn(self, command: list[str]) -> None:
        if self._log.exists():
            self._log.replace(self._folder / "server.previous.log")
        supervisor = [sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py"))]
        with open(self._alive.name, "ab") as alive, self._log.open("ab") as log:
            await _lock(alive, fcntl.LOCK_EX)
            process = subprocess.Popen(
                [*supervisor, self._users.name, str(alive.fileno()), *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[alive.fileno()],
                cwd=self._folder,
                env=_environment(),
                start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
            )
        threading.Thread(target=process.wait, daemon=True).start()  # Leaves no zombie.

    async def _serves(self) -> bool:
        """Wait until the server answers from its database. False if there is none, or it ends first."""
        deadline = time.monotonic() + START_SECONDS
        while self._is_running():
            if await answers(self._ports.server):
                return True
            if time.monotonic() > deadline:
                raise TemporalUnavailable(
                    f"The embedded Temporal server did not answer in {START_SECONDS} s. See {self._log}."
                )
            await asyncio.sleep(POLL_SECONDS)
        return False

    def _is_running(self) -> bool:
        return not _could_lock(self._alive, fcntl.LOCK_SH)

    def _has_users(self) -> bool:
        # When neither lock can be had, the holder is the supervisor, on its way out.
        return not _could_lock(self._users, fcntl.LOCK_EX) and _could_lock(self._users, fcntl.LOCK_SH)

    @contextlib.asynccontextmanager
    async def _my_turn(self) -> AsyncIterator[None]:
        await _lock(self._turn, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)


async def answers(port: int) -> bool:
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.service import ConnectConfig, RPCError, ServiceClient

    try:
        socket.create_connection((HOST, port), timeout=1).close()  # The SDK backs off for long when refused.
        async with asyncio.timeout(2):
            client = await ServiceClient.connect(ConnectConfig(target_host=f"{HOST}:{port}"))
            request = DescribeNamespaceRequest(namespace="default")
            await client.workflow_service.describe_namespace(request, timeout=timedelta(seconds=1))
    except (OSError, RuntimeError, RPCError):
        return False
    return True


def _try_lock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _lock(file: IO[bytes], mode: int) -> None:
    while not _try_lock(file, mode):  # A thread blocked in flock could not be cancelled.
        await asyncio.sleep(POLL_SECONDS)


def _could_lock(file: IO[bytes], mode: int) -> bool:
    could = _try_lock(file, mode)
    fcntl.flock(file, fcntl.LOCK_UN)
    return could


R = TypeVar("R", bound=Record)


def _load(path: Path, record: type[R]) -> R:
    try:
        return record.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return record()


def _environment() -> dict[str, str]:
    return {name: os.environ[name] for name in INHERITED_ENV if name in os.environ} | SERVER_ENV


def _stamp(binary: Path) -> tuple[int, int]:
    status = binary.stat() if binary.is_file() else None
    return (status.st_size, status.st_mtime_ns) if status else (-1, -1)


def _identify(binary: Path) -> _Program:
    version = subprocess.run(
        [binary, "--version"], stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=_environment()
    )
    return _Program(path=str(binary), stamp=_stamp(binary), version=version.stdout.strip())


def _move_database(source: Path, target: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{target}{suffix}").unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{source}{suffix}", f"{target}{suffix}")
