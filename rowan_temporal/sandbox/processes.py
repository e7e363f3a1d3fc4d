"""A running shell, whose children end with it, and which does not outlive the worker."""

import contextlib
import glob
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from .bubblewrap import ISOLATION

# The command arrives on stdin, because Linux limits one argument to 128 KB.
_SHELL = 'IFS= read -r -d "" rowan_command; exec </dev/null; eval "$rowan_command"'


class Process:
    """What a shell has with or without the sandbox. If making one raises, its command has not begun."""

    def __init__(self, argv: list[str], command: str, stack: contextlib.ExitStack, **options: Any) -> None:
        self.output, sink = os.pipe()
        stack.callback(os.close, self.output)
        os.set_blocking(self.output, False)
        with open(sink, "wb") as output, tempfile.TemporaryFile() as script:
            script.write(command.encode())
            script.seek(0)
            self._child = subprocess.Popen(
                argv, stdin=script, stdout=output, stderr=output, start_new_session=True, **options
            )

    def read(self) -> bytes | None:
        """All the output that is waiting: `None` if there is none yet, and empty once no writer is left."""
        try:
            return os.read(self.output, 1 << 20)
        except BlockingIOError:
            return None

    def wait(self) -> int:
        """Block until the shell has ended, and its children with it. The code is negative after a signal."""
        return self._child.wait()

    def signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._child.pid, number)

    @property
    def never_began(self) -> bool:
        """Whether it ended before the command could start."""
        return False


class Sandboxed(Process):
    """A shell under bubblewrap. The kernel kills it when the thread that made it ends, so make it on the event loop."""

    def __init__(
        self,
        program: str,
        arguments: Sequence[str],
        descriptors: Sequence[int],
        command: str,
        variables: Mapping[str, str],
        stack: contextlib.ExitStack,
    ) -> None:
        self._status = os.memfd_create("status")
        stack.callback(os.close, self._status)
        # The first process gets no signal that it does not handle, so the command's shell must be the second.
        shell = ["/bin/sh", "-c", 'bash -c "$0"; exit', _SHELL]
        argv = [program, *ISOLATION, "--json-status-fd", str(self._status), *arguments, *shell]
        super().__init__(argv, command, stack, cwd="/", env=variables, pass_fds=[self._status, *descriptors])

    def signal(self, number: int) -> None:
        """Bubblewrap itself is spared if possible, so that its end still means that the whole sandbox is gone."""
        if self._child.returncode is None:
            try:
                os.killpg(self._reported()["child-pid"], number)
            except (KeyError, OSError):
                super().signal(number)

    @property
    def never_began(self) -> bool:
        return self._child.returncode == 1 and "exit-code" not in self._reported()

    def _reported(self) -> dict[str, int]:
        lines = os.pread(self._status, 1 << 16, 0).split(b"\n")[:-1]
        return {key: value for line in lines for key, value in json.loads(line).items()}


class Unsandboxed(Process):
    """A shell on the host, in a session of its own."""

    def __init__(self, command: str, cwd: str, variables: Mapping[str, str], stack: contextlib.ExitStack) -> None:
        # The pipe closes when the worker dies, however it dies, and a watcher in the shell's group then kills it.
        watched, held = os.pipe()
        stack.callback(os.close, held)
        watcher = f"( (trap '' TERM; read -r -u {watched}; kill -s KILL 0) >/dev/null 2>&1 & ); exec {watched}<&-"
        try:
            argv = ["bash", "-c", f"{watcher}; {_SHELL}"]
            super().__init__(argv, command, stack, cwd=cwd, env=variables, pass_fds=[watched])
        finally:
            os.close(watched)

    def wait(self) -> int:
        code = super().wait()
        self.signal(signal.SIGKILL)
        return code

    def signal(self, number: int) -> None:
        super().signal(number)
        # `timeout` and job control start groups of their own. Where there is a /proc, the session finds them.
        for name in glob.iglob("[0-9]*", root_dir="/proc"):
            with contextlib.suppress(OSError):
                if os.getsid(int(name)) == self._child.pid != os.getpgid(int(name)):
                    os.kill(int(name), number)
