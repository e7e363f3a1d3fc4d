"""What git would run or obey in a repository, and what it needs in order to work in the sandbox."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator

from .paths import names_in, small_text, stamp

SECONDS = 10
CONTROL_FILES = ("config", "config.worktree", "commondir", "hooks")
"""What, in a git folder, can make git run a program."""

_SUBMODULE_MODE = (0o160000).to_bytes(4, "big")
_MAX_NESTING = 8

Settings = list[tuple[str, str]]


def folder_of(repository: str) -> str:
    """The git folder that a `.git` is, or names."""
    pointer = small_text(repository)
    if pointer.startswith("gitdir: "):
        repository = os.path.join(os.path.dirname(repository), pointer.removeprefix("gitdir: ").rstrip("\r\n"))
    return os.path.realpath(repository)


def common_folder(folder: str) -> str:
    """A linked worktree shares its objects, configuration and hooks with this folder."""
    return os.path.realpath(os.path.join(folder, small_text(f"{folder}/commondir").rstrip("\r\n")))


def related_folders(folder: str) -> list[str]:
    """A git folder, and those of the repository's other worktrees and of its submodules."""
    found, pending = [], [folder]
    while pending:
        folder = pending.pop()
        if folder not in found and os.path.isdir(folder):
            found.append(folder)
            pending.append(common_folder(folder))
            pending += [os.path.realpath(f"{folder}/worktrees/{name}") for name in names_in(f"{folder}/worktrees")]
            pending += _module_folders(f"{folder}/modules", _MAX_NESTING)
    return found


def _module_folders(parent: str, depth: int) -> Iterator[str]:
    for name in names_in(parent):
        path = f"{parent}/{name}"
        if os.path.lexists(f"{path}/config") and not os.path.isdir(f"{path}/config"):
            yield os.path.realpath(path)
        elif depth and not os.path.islink(path):  # A submodule's name may have slashes in it.
            yield from _module_folders(path, depth - 1)


def backlink(folder: str) -> str | None:
    """For the git folder of a linked worktree, that worktree's `.git`."""
    named = small_text(f"{folder}/gitdir").rstrip("\r\n")
    return os.path.realpath(os.path.join(folder, named)) if named else None


def belongs_to(folder: str, worktree: str) -> bool:
    """Whether a git folder names this worktree as its own. A `.git` file is no proof: a command can write one."""
    if link := backlink(folder):
        return link == f"{worktree}/.git"
    named = dict(own_settings(f"{folder}/config") or []).get("core.worktree")
    return named is not None and os.path.realpath(os.path.join(folder, named)) == worktree


def configured_paths(folder: str, worktree: str) -> Iterator[str]:
    """The hooks and further configuration that a repository's settings name, wherever they are."""
    for origin, key, value in _effective_settings(folder):
        path = os.path.expanduser(value)
        if key == "core.hookspath" and value:
            hooks = os.path.normpath(os.path.join(worktree, path))
            yield hooks.removesuffix("/_")  # Husky's hooks are in .husky/_, and run the scripts beside that.
        elif key == "core.fsmonitor" and "/" in value:
            yield os.path.join(worktree, path)
        elif re.fullmatch(r"include(if\..*)?\.path", key) and value:
            yield os.path.join(os.path.dirname(origin), path)


def submodules(folder: str, worktree: str) -> list[str]:
    """The `.git` of each repository that `git status` would enter, however deep it is."""
    paths = (os.path.join(worktree, path, ".git") for path in _submodule_paths(folder, stamp(f"{folder}/index")))
    return [path for path in paths if os.path.lexists(path)]


@functools.lru_cache(maxsize=256)
def _submodule_paths(folder: str, index_stamp: object) -> list[str]:
    index = f"{folder}/index"
    if not os.path.isfile(index) or not os.access(index, os.R_OK):
        return []
    with open(index, "rb") as file:
        entries = file.read(1 << 28)
    # Most indexes have no submodule, and looking for its mode is far quicker than asking git.
    is_split = any(name.startswith("sharedindex.") for name in names_in(folder))
    if _SUBMODULE_MODE not in entries and not is_split:
        return []
    listed = _git(f"--git-dir={folder}", "-c", "core.fsmonitor=", "ls-files", "--stage", "--sparse", "-z") or ""
    return [entry.partition("\t")[2] for entry in listed.split("\0") if entry.startswith("160000 ")]


def own_settings(config: str) -> Settings | None:
    """What one file says, or `None` if git cannot read it."""
    listed = _git("config", "--file", config, "--no-includes", "--list", "-z") if os.path.isfile(config) else None
    return None if listed is None else [_setting(entry) for entry in listed.split("\0")[:-1]]


def _setting(entry: str) -> tuple[str, str]:
    key, has_value, value = entry.partition("\n")
    return key, value if has_value else "true"


def _effective_settings(folder: str) -> list[tuple[str, str, str]]:
    """The file, key and value of each setting that holds in a repository, the user's own included."""
    home = os.path.expanduser("~")
    personal = os.environ.get("GIT_CONFIG_GLOBAL") or f"{home}/.gitconfig"
    files = (f"{common_folder(folder)}/config", f"{folder}/config.worktree", personal, f"{home}/.config/git/config")
    return _read_settings(folder, tuple(map(stamp, files)))


@functools.lru_cache(maxsize=256)
def _read_settings(folder: str, stamps: object) -> list[tuple[str, str, str]]:
    words = (_git(f"--git-dir={folder}", "config", "--list", "--show-origin", "-z") or "").split("\0")
    pairs = zip(words[::2], words[1::2], strict=False)
    return [(origin.removeprefix("file:"), *_setting(entry)) for origin, entry in pairs]


def _git(*arguments: str) -> str | None:
    """Ask the host's git something that runs no hook. The system's comes first, as a project may have its own."""
    program = shutil.which("git", path=os.defpath) or shutil.which("git")
    if program is None:
        return None
    names = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
    variables = {name: os.environ[name] for name in names if name in os.environ}
    try:
        done = subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env=variables,
            timeout=SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise OSError(None, f"git did not answer `git {' '.join(arguments)}`") from None
    return None if done.returncode else os.fsdecode(done.stdout)


def sandbox_files(root: str, hidden_names: Iterable[str], folder: str) -> dict[str, str]:
    """Git's system-wide configuration inside the sandbox, as the text of each file to put in `folder`.

    Git must not take the stand-in for a hidden file for its content. An untracked one is ignored, and a filter answers
    for a tracked one with what the index already has.
    """
    effective = _effective_settings(folder_of(f"{root}/.git"))
    identity = [(key, value) for _, key, value in effective if key in ("user.name", "user.email")]
    settings = [
        *identity,
        ("safe.directory", "*"),
        # Housekeeping goes on in the background, where the command's end would cut it short.
        ("gc.auto", "0"),
        ("maintenance.auto", "false"),
        ("core.excludesFile", f"{folder}/ignore"),
        ("core.attributesFile", f"{folder}/attributes"),
        ("filter.sandbox.clean", "if test -w %f || ! test -e %f; then cat; else git cat-file blob :%f; fi"),
        ("filter.sandbox.smudge", "cat"),
        ("filter.sandbox.required", "true"),
    ]
    patterns = sorted({re.sub(r"[^\w.-]", "?", name) for name in hidden_names})
    return {
        "config": config_text(settings),
        "ignore": "".join(f"{pattern}\n" for pattern in patterns),
        "attributes": "".join(f"{pattern} filter=sandbox\n" for pattern in patterns),
    }


def config_text(settings: Settings) -> str:
    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        lines.append(f"[{section} {_quoted(subsection)}]" if subsection else f"[{section}]")
        lines.append(f"\t{name} = {_quoted(value)}")
    return "".join(f"{line}\n" for line in lines)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
