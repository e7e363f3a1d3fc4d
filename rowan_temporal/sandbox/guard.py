"""Protecting what no mount can: a missing path, a link, and a repository or module that a command makes.

These are noted before a command and compared after it. Whatever it put there is renamed, never deleted, since a person
may have made it in the meantime.
"""

import contextlib
import fcntl
import glob
import itertools
import logging
import os
import re
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from . import files, git
from .imports import shadowing_modules
from .paths import follow, link_target, names_in, open_exactly, opened_folder
from .policy import rules_for
from .rules import Access, Grant, Rules, Watched
from .scratch import remove_abandoned

logger = logging.getLogger(__name__)

SUFFIX = ".untrusted"
_PLACEHOLDER_MODE = stat.S_ISVTX | 0o755
"""The sticky bit tells a placeholder from a folder that a person made."""
_HUGE_FOLDER_BYTES = 1 << 18
_HARMLESS_SETTING = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|precomposeunicode|autocrlf|eol)"
    r"|extensions\.(objectformat|refstorage)|user\.(name|email)|init\.defaultbranch|commit\.gpgsign|pull\.(rebase|ff)"
    r"|remote\..+\.(url|fetch)|branch\..+\.(remote|merge)|submodule\..+\.(url|active)"
)


class Baseline(BaseModel):
    """What was there before a command. It is kept in a file as well, in case the worker is killed meanwhile."""

    grant: Grant
    root_inode: int
    """It tells the project from another folder that has since taken its path."""
    watched: dict[str, Watched]
    git_folders: set[str]
    rowan_folders: set[str]
    shadowing_modules: set[str]
    import_path: list[str]


_in_flight: dict[int, Baseline] = {}
_mutex = threading.Lock()


@contextlib.contextmanager
def placeholder(path: str) -> Iterator[None]:
    """Keep an empty folder at a missing path, for a mount to hold. The last command to need it removes it."""
    with contextlib.ExitStack() as stack:
        while True:
            with contextlib.suppress(OSError):
                os.mkdir(path, _PLACEHOLDER_MODE)
            try:
                descriptor = open_exactly(path, os.O_RDONLY | os.O_DIRECTORY)
            except OSError:  # It is a file or a link, or the project is read-only.
                break
            stack.callback(os.close, descriptor)
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_SH)
            if os.fstat(descriptor).st_nlink:  # Otherwise another command has just removed it.
                stack.callback(_remove_placeholder, path, descriptor)
                break
        yield


def _remove_placeholder(path: str, descriptor: int) -> None:
    with contextlib.suppress(OSError):
        # A folder that has changed is listed again, so beside many thousands of files the placeholder stays.
        is_huge = os.stat(os.path.dirname(path)).st_size > _HUGE_FOLDER_BYTES
        if os.fstat(descriptor).st_mode & stat.S_ISVTX and not is_huge:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.rmdir(path)


@contextlib.contextmanager
def guarding(grant: Grant, rules: Rules, private: str | None, notes: list[str]) -> Iterator[None]:
    """On leaving, set aside the protected paths that appeared meanwhile, and say so in `notes`."""
    import_path = [os.path.realpath(entry) for entry in sys.path]
    baseline = Baseline(
        grant=grant,
        root_inode=os.stat(rules.root or "/").st_ino,
        watched=rules.watched,
        git_folders=rules.git_folders,
        rowan_folders=rules.rowan_folders,
        shadowing_modules=shadowing_modules(rules, import_path),
        import_path=import_path,
    )
    with _mutex:
        # What a command that is still running has made must not pass for something that was always there.
        for other in _in_flight.values():
            if other.grant.root == grant.root:
                baseline.watched |= other.watched
                baseline.git_folders &= other.git_folders
                baseline.rowan_folders &= other.rowan_folders
                baseline.shadowing_modules &= other.shadowing_modules
        _in_flight[id(baseline)] = baseline
    with contextlib.ExitStack() as stack:
        stack.callback(_forget, baseline)
        if private:
            record = stack.enter_context(tempfile.NamedTemporaryFile("w", dir=private, suffix=".json"))
            with contextlib.suppress(ValueError):  # A name that is not valid UTF-8 cannot be recorded.
                record.write(baseline.model_dump_json())
                record.flush()
        try:
            yield
        finally:
            notes += _restore(baseline)


def _forget(baseline: Baseline) -> None:
    with _mutex:
        del _in_flight[id(baseline)]


def clean_up_after_killed_workers() -> None:
    """Finish guarding the commands that they were running, and remove their private folders."""

    def finish(folder: str) -> None:
        for name in glob.glob("*/*.json", root_dir=folder):
            with contextlib.suppress(OSError, ValueError):
                baseline = Baseline.model_validate_json(Path(folder, name).read_bytes())
                if os.stat(baseline.grant.root or "").st_ino == baseline.root_inode:
                    for note in _restore(baseline):
                        logger.warning("A worker was killed during a command. %s", note)

    remove_abandoned(finish)


def _restore(baseline: Baseline) -> list[str]:
    notes: list[str] = []

    @contextlib.contextmanager
    def checking(path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            notes.append(f"{path} could not be checked for changes to protected files: {error.strerror}.")
            logger.warning(notes[-1])

    for path, watched in baseline.watched.items():
        with checking(path):
            notes += _restore_path(path, watched)
    with checking(baseline.grant.root or ""):
        now = rules_for(baseline.grant, None)
        for folder in sorted(now.rowan_folders - baseline.rowan_folders):
            with checking(folder):
                if os.path.islink(folder) or names_in(folder):
                    notes.append(_set_aside(folder))
        for path in sorted(shadowing_modules(now, baseline.import_path) - baseline.shadowing_modules):
            with checking(path):
                notes.append(_set_aside(path))
        for folder in sorted(now.git_folders - baseline.git_folders):
            with checking(folder):
                notes += _disarm(folder, now)
    return notes


def _restore_path(path: str, watched: Watched) -> Iterator[str]:
    for link, target in watched.route.links.items():
        if link_target(link) != target:
            if os.path.lexists(link):
                yield _set_aside(link)
            with _writable_parent(link) as (folder, name):
                os.symlink(target, name, dir_fd=folder)
            yield f"The link {link} is protected, and was put back."
    real = watched.route.real
    if not watched.existed and real not in watched.route.links and os.path.lexists(real):
        parent, name = os.path.split(real)
        # If a link now leads there, that is what the command made. Its target may be anywhere.
        made = next(iter(follow(parent).links), real)
        is_empty_folder = os.path.isdir(made) and not os.path.islink(made) and not os.listdir(made)
        if not is_empty_folder:
            yield _set_aside(made)


def _disarm(folder: str, rules: Rules) -> Iterator[str]:
    """Leave a new repository its history, but nothing that would make git run a program."""
    hooks = f"{folder}/hooks"
    if os.path.islink(hooks) or (os.path.isdir(hooks) and not _has_only_samples(hooks)):
        yield _set_aside(hooks)
    for config in (f"{folder}/config", f"{folder}/config.worktree"):
        if not os.path.lexists(config):
            continue
        settings = None if os.path.islink(config) else git.own_settings(config)
        kept = [(key, value) for key, value in settings or [] if _is_harmless(key, value, folder, rules)]
        if kept != settings or os.lstat(config).st_nlink > 1:
            yield _set_aside(config) + " Its ordinary settings were kept."
            files.replace(config, os.fsencode(git.config_text(kept)))


def _has_only_samples(hooks: str) -> bool:
    return os.access(hooks, os.R_OK) and all(name.endswith(".sample") for name in names_in(hooks))


def _is_harmless(key: str, value: str, folder: str, rules: Rules) -> bool:
    if key == "core.worktree":
        return rules.host_access(os.path.realpath(os.path.join(folder, value))) is Access.WRITE
    return bool(_HARMLESS_SETTING.fullmatch(key))


def _set_aside(path: str) -> str:
    suffixes = itertools.chain([SUFFIX], (f"{SUFFIX}-{number}" for number in itertools.count(2)))
    suffix = next(suffix for suffix in suffixes if not os.path.lexists(path + suffix))
    with _writable_parent(path) as (folder, name):
        os.rename(name, name + suffix, src_dir_fd=folder, dst_dir_fd=folder)
    return f"{path} could run code outside the sandbox, so it was renamed to {name}{suffix} for a person to check."


@contextlib.contextmanager
def _writable_parent(path: str) -> Iterator[tuple[int, str]]:
    """A path's folder and name. A command may have made the folder read-only, to keep what it put there."""
    parent, name = os.path.split(path)
    with opened_folder(parent) as folder:
        if not os.access(".", os.W_OK, dir_fd=folder):
            os.chmod(".", stat.S_IMODE(os.fstat(folder).st_mode) | stat.S_IRWXU, dir_fd=folder)
        yield folder, name
