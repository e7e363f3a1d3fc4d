"""The command as a real process, on pipes or in a pseudo-terminal."""

import contextlib
import fcntl
import json
import os
import re
import select
import struct
import subprocess
import sys
import termios
import time

COMMAND = [sys.executable, "-m", "rowan_temporal"]
# Makes the terminal on stdin this process's own, so that Ctrl-C is a signal, and then becomes the command.
LOGIN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
SECONDS = 90


def run_id(text):
    return re.search(r"run_[0-9a-f]{24}", text)[0]


class Shell:
    """A user in one folder."""

    def __init__(self, folder, env):
        self.folder, self.env = folder, env
        self.stack = contextlib.ExitStack()

    def __call__(self, *args, code=0, input="", **env):
        options = {"cwd": self.folder, "env": {**self.env, **env}, "timeout": SECONDS}
        done = subprocess.run([*COMMAND, *args], input=input, capture_output=True, text=True, **options)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def start(self, *args):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return self._keep(subprocess.Popen([*COMMAND, *args], cwd=self.folder, env=self.env, text=True, **pipes))

    def terminal(self, *args, **env):
        ours, theirs = os.openpty()
        self.stack.callback(os.close, ours)
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 100, 0, 0))
        env = {**self.env, "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", **env}
        process = subprocess.Popen(
            [sys.executable, "-c", LOGIN, *COMMAND, *args], cwd=self.folder, env=env, stdin=theirs
        )
        os.close(theirs)
        return Terminal(self._keep(process), ours)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def _keep(self, process):
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor = process, descriptor
        self.output, self._seen = b"", 0
        self._deadline = time.monotonic() + SECONDS

    def expect(self, text):
        """Wait for text that comes after the last one expected."""
        while (at := self.output.find(text.encode(), self._seen)) < 0:
            assert self._read(), f"{text!r} never came:\n{self.output.decode()}"
        self._seen = at + len(text.encode())

    def answer(self, prompt, keys):
        self.expect(prompt)
        self.press(keys)

    def press(self, keys):
        os.write(self._descriptor, keys.encode())

    def wait(self):
        while self._read():
            pass
        assert b"Traceback" not in self.output, self.output.decode()
        return self.process.wait(5)

    def _read(self):
        if not select.select([self._descriptor], [], [], max(self._deadline - time.monotonic(), 0))[0]:
            return False
        try:
            data = os.read(self._descriptor, 65536)
        except OSError:  # How Linux says that the other side has closed.
            return False
        self.output += data
        return bool(data) and time.monotonic() < self._deadline
