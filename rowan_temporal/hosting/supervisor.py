"""Runs the embedded server, and kills it when its last user is gone.

    python -I -S supervisor.py USERS_LOCK ALIVE_FD COMMAND...

Each user holds USERS_LOCK shared, and the kernel releases it however the user ends. ALIVE_FD is a lock that tells
others that the server runs. This file is run by path and imports only the standard library, so that it starts fast.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import threading

PR_SET_PDEATHSIG = 1


def supervise(users_lock: str, alive: int, command: list[str]) -> None:
    users = os.open(users_lock, os.O_RDONLY)
    # The server holds `alive` too, so that a second one never opens the database while it lingers.
    server = subprocess.Popen(command, pass_fds=[alive], process_group=0, preexec_fn=die_with_parent)

    def kill(*_: object) -> None:
        # A polite stop takes over a second and saves nothing: every commit is already in the database's log.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)

    def kill_when_unused() -> None:
        fcntl.flock(users, fcntl.LOCK_EX)  # Kept to the end, so that a newcomer waits and then starts a new server.
        kill()

    signal.signal(signal.SIGTERM, kill)
    threading.Thread(target=kill_when_unused, daemon=True).start()
    server.wait()
    os.close(alive)


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))


if __name__ == "__main__":
    supervise(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
