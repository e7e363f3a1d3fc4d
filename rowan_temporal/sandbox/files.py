"""Opening and replacing files without following a link, hanging on an odd file or leaving half of one."""

import contextlib
import os
import secrets
import stat
from typing import BinaryIO

from .paths import open_exactly, opened_folder


def open_regular(real: str) -> BinaryIO:
    parent, name = os.path.split(real)
    with opened_folder(parent) as folder:
        _regular_status(name or ".", folder)
    return open(open_exactly(real, os.O_RDONLY), "rb")


def entries(real: str) -> dict[str, bool]:
    """For each name in a folder, whether it is a folder too."""
    descriptor = open_exactly(real, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as found:
            return {entry.name: entry.is_dir(follow_symlinks=False) for entry in found}
    finally:
        os.close(descriptor)


def replace(real: str, data: bytes) -> None:
    """Write a file atomically, keeping its mode and, where allowed, its owner."""
    parent, name = os.path.split(real)
    with opened_folder(parent, create=True) as folder:
        try:
            before = _regular_status(name or ".", folder)
        except FileNotFoundError:
            before = None
        else:
            # Renaming needs only the folder's permission, and would override the file's.
            os.close(os.open(name, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder))
        draft = f".rowan-{secrets.token_hex(8)}.tmp"
        mode = 0o666 if before is None else 0o600
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
            try:
                file.write(data)
                file.flush()
                if before is not None:
                    with contextlib.suppress(OSError):
                        os.fchown(file.fileno(), before.st_uid, before.st_gid)
                    os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
                os.fsync(file.fileno())
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                os.unlink(draft, dir_fd=folder)
                raise


def _regular_status(name: str, folder: int) -> os.stat_result:
    status = os.lstat(name, dir_fd=folder)
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a FIFO, socket or device"
        raise OSError(None, f"it is {kind}, not a regular file")
    return status
