"""A shell in a session of its own, which does not outlive the worker."""

import contextlib
import glob
import os
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from typing import Any

# The command arrives on stdin, because Linux limits one argument to 128 KB.
_SHELL = 'IFS= read -r -d "" rowan_command; exec </dev/null; eval "$rowan_command"'
# Its stdin closes when the worker dies, however it dies. A second line calls it off.
_GUARD = 'read -r group || exit; read -r _ || kill -s KILL -- "-$group"'


class Shell:
    def __init__(self, command: str, cwd: str, environ: Mapping[str, str]) -> None:
        """Start the command. If this raises, it has not begun."""
        with contextlib.ExitStack() as undo, contextlib.ExitStack() as scratch:
            orders, self._guard = _pipe(scratch, undo)
            _reap(_spawn(["/bin/sh", "-c", _GUARD], stdin=orders, env={}))
            self.output, sink = _pipe(undo, scratch)
            os.set_blocking(self.output, False)
            script = scratch.enter_context(tempfile.TemporaryFile())
            script.write(command.encode())
            script.seek(0)
            self.process = _spawn(["bash", "-c", _SHELL], stdin=script, output=sink, cwd=cwd, env=environ)
            undo.pop_all()
        self._tell_guard(str(self.process.pid))

    def read(self) -> bytes | None:
        """All the output that is waiting: `None` if there is none yet, and empty once no writer is left."""
        try:
            return os.read(self.output, 1 << 20)
        except BlockingIOError:
            return None

    def signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, number)
        # `timeout` and job control start groups of their own. Where there is a /proc, the session finds them.
        for name in glob.iglob("[0-9]*", root_dir="/proc"):
            with contextlib.suppress(OSError):
                if os.getsid(int(name)) == self.process.pid != os.getpgid(int(name)):
                    os.kill(int(name), number)

    def release(self) -> None:
        """Leave any background children to themselves."""
        self._tell_guard("")
        os.close(self._guard)
        if self.read() != b"":
            # They would die of SIGPIPE at their next write if nothing read their output.
            os.set_blocking(self.output, True)
            with contextlib.suppress(OSError):
                _reap(_spawn(["cat"], stdin=self.output, env={"PATH": os.environ.get("PATH", os.defpath)}))
        os.close(self.output)

    def _tell_guard(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._guard, f"{line}\n".encode())


def _pipe(closes_reader: contextlib.ExitStack, closes_writer: contextlib.ExitStack) -> tuple[int, int]:
    reader, writer = os.pipe()
    closes_reader.callback(os.close, reader)
    closes_writer.callback(os.close, writer)
    return reader, writer


def _spawn(argv: list[str], output: int = subprocess.DEVNULL, **options: Any) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(argv, stdout=output, stderr=output, start_new_session=True, **options)


def _reap(process: "subprocess.Popen[bytes]") -> None:
    threading.Thread(target=process.wait, daemon=True).start()
