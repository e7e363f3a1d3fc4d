"""The host's Unix sockets that a command could reach by their paths, which a network of its own does not cut off."""

import contextlib
import glob
import os
import socket
import stat

from .paths import link_target
from .rules import Rules


def reachable_sockets(rules: Rules) -> list[str]:
    """Only those that something listens on count, so a command can replace one that an earlier command left."""
    candidates = {*rules.special_files, *map(os.path.realpath, filter(_is_socket, _bound_paths()))}
    return sorted(path for path in candidates if rules.host_access(path) and _is_socket(path) and _is_live(path))


def _bound_paths() -> set[str]:
    with open("/proc/net/unix", errors="surrogateescape") as table:
        rows = [line.rstrip("\n").split(None, 7) for line in table][1:]
    names = {row[7] for row in rows if len(row) == 8 and not row[7].startswith("@")}
    if all(map(os.path.isabs, names)):
        return names
    # The kernel lists a name as it was given, and a relative one starts at its process's folder.
    folders = set(filter(None, map(link_target, glob.glob("/proc/[0-9]*/cwd"))))
    return {os.path.join(folder, name) for name in names for folder in folders}


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except OSError:
        return False


def _is_live(path: str) -> bool:
    """Connecting a datagram socket sends nothing, and a listener never learns of it."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)  # A socket's address is too short for many paths.
            stack.callback(os.close, descriptor)
            stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).connect(f"/proc/self/fd/{descriptor}")
        except OSError as error:
            return not isinstance(error, ConnectionRefusedError | FileNotFoundError)
    return True
