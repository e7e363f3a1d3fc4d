"""Opening and replacing files without hanging on odd ones or leaving half of one."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ..domain.calls import ToolError


@contextlib.contextmanager
def ordinary_failure(action: str) -> Iterator[None]:
    """For steps whose failure leaves the file as it was."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {action}: {error.strerror}.") from None


def open_regular(path: Path) -> BinaryIO:
    _regular_status(path)
    # The flags matter only if the file is swapped for a FIFO or a link after it was checked.
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW))


def replace(path: Path, data: bytes) -> None:
    """Write a file atomically, keeping its mode and, where allowed, its owner."""
    try:
        before = _regular_status(path)
    except FileNotFoundError:
        before = None
        path.parent.mkdir(parents=True, exist_ok=True)
    else:
        # Renaming needs only the folder's permission, and would override the file's.
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
    draft = path.with_name(f".rowan-{secrets.token_hex(8)}.tmp")
    mode = 0o666 if before is None else 0o600
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        try:
            file.write(data)
            file.flush()
            if before is not None:
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), before.st_uid, before.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
            os.fsync(file.fileno())
            draft.replace(path)
        except BaseException:
            draft.unlink()
            raise


def _regular_status(path: Path) -> os.stat_result:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a FIFO, socket or device"
        raise OSError(None, f"it is {kind}, not a regular file")
    return status
