"""Asking before a workspace gets to execute anything, since it may be a stranger's repository.

What was granted is kept in the user's own data folder, under the workspace's path, where no repository can put it.
"""

import hashlib
from pathlib import Path

import platformdirs

from ..domain.values import digest
from .exits import Refusal
from .keyboard import Keyboard, is_attended
from .terminal import literal, say
from .workspace import Workspace


def python_files(workspace: Workspace) -> list[Path]:
    folders = [workspace.folder / kind for kind in ("tools", "phases", "extensions")]
    # The loaders follow a linked folder one level down, and `**` does not.
    paths = {path for folder in folders for pattern in ("*/*", "**/*") for path in folder.glob(pattern)}
    return sorted(path for path in paths if path.suffix.lower() == ".py")


def untrusted(workspace: Workspace) -> list[Path]:
    return _suspects(workspace, _fingerprint(workspace))


async def require_trust(workspace: Workspace) -> None:
    fingerprint = _fingerprint(workspace)
    suspects = _suspects(workspace, fingerprint)
    if not suspects:
        return
    if not workspace.trusted:
        await _ask(workspace, suspects)
    grant = _grant(workspace)
    grant.parent.mkdir(parents=True, exist_ok=True)
    grant.write_text(fingerprint)
    if store := _foreign_store(workspace):
        store.chmod(0o600)


async def _ask(workspace: Workspace, suspects: list[Path]) -> None:
    names = "".join(f"\n  {literal(str(path.relative_to(workspace.root)))}" for path in suspects)
    warning = f"These files can execute anything as you, and are new or have changed:{names}"
    if not is_attended():
        raise Refusal(f"{warning}\nRead them, then repeat the command with --trust.")
    keyboard = Keyboard()
    keyboard.forget_typeahead()
    say(warning, "yellow")
    if (await keyboard.read("Trust them? [y/N] ") or "").strip().lower() not in ("y", "yes"):
        raise Refusal("They are not trusted, so nothing was executed.")


def _suspects(workspace: Workspace, fingerprint: str) -> list[Path]:
    grant = _grant(workspace)
    code = [] if grant.is_file() and grant.read_text() == fingerprint else python_files(workspace)
    return [*code, *filter(None, [_foreign_store(workspace)])]


def _foreign_store(workspace: Workspace) -> Path | None:
    """A store that came with a clone may hold Runs that ask nobody. One made here is private, which git cannot say."""
    path = workspace.folder / "rowan.db"
    return path if workspace.owns_store and path.is_file() and path.stat().st_mode & 0o077 else None


def _fingerprint(workspace: Workspace) -> str:
    files = [path for path in python_files(workspace) if path.is_file()]
    return digest([[str(path), hashlib.sha256(path.read_bytes()).hexdigest()] for path in files])


def _grant(workspace: Workspace) -> Path:
    return platformdirs.user_data_path("rowan-temporal") / "trusted" / digest(str(workspace.root))
