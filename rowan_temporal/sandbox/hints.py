"""Telling the model when the sandbox is the likely cause of what it sees."""

import os
import re
from collections.abc import Collection

from .paths import is_within, lineage
from .rules import ENV_FILE, Access, Rules

_WAY_OUT = "If the task needs more, call bash with unsandboxed=true, which asks a person."
_NETWORK = re.compile(
    r"network is unreachable|name resolution|could(n't| not) (resolve|connect)|failed to connect|connection refused"
    r"|name or service not known|ENETUNREACH|ECONNREFUSED|EAI_AGAIN|ENOTFOUND|dns error|unable to resolve",
    re.IGNORECASE,
)
_READ_ONLY = re.compile(r"read-only file system|resource busy|cross-device link|EROFS|EBUSY", re.IGNORECASE)
_PRIVILEGE = re.compile(r"operation not permitted|no new privileges|no such process|permission denied", re.IGNORECASE)
_ABSENT = re.compile(r"no such file|not found|cannot (access|open|find)|does not exist|ENOENT", re.IGNORECASE)
_PATH = re.compile(r"(?<![\w.:/])(?:\.\.)?/[\w.+@/-]+")


def explain(rules: Rules, command: str, output: str, *, failed: bool, network: bool, given: Collection[str]) -> str:
    """A note for the command's result, or nothing. `given` has the names of the command's variables."""
    causes = []
    hidden = {os.path.basename(place) for place, rule in rules.places.items() if rule is ENV_FILE}
    mentioned = set(
        re.findall(r"\.env[\w.-]*", f"{command} {output}" if failed or _READ_ONLY.search(output) else command)
    )
    if hidden & mentioned:
        causes.append("It hides the content of .env files.")
    if not failed:
        return f"The command ran in a sandbox. {causes[0]}" if causes else ""
    if not network and _NETWORK.search(output):
        causes.append("It has no network, and its loopback is its own.")
    if _READ_ONLY.search(output):
        causes.append(
            f"It can change only {rules.root}, /tmp and ~, and not .env files, .rowan, git's hooks and configuration, "
            "the worker's Python, or the names of the folders that hold them."
        )
    if _PRIVILEGE.search(output):
        causes.append("It has no privileges, and reaches neither the store nor other processes and their sockets.")
    if path := _absent_path(rules, output):
        causes.append(f"It does not show the machine's {path}.")
    if "not a git repository" in output and any(os.path.exists(f"{path}/.git") for path in lineage(rules.root or "/")):
        causes.append(f"It does not show the repository, which lies outside {rules.root}.")
    named = set(re.findall(r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b", output))
    if withheld := sorted(name for name in named if name in os.environ and name not in given):
        causes.append(f"It is not given the variable {withheld[0]}.")
    return f"The sandbox may be the cause. {' '.join(causes)} {_WAY_OUT}" if causes else ""


def _absent_path(rules: Rules, output: str) -> str | None:
    """It goes by the rules alone, so that it does not give away which files exist."""
    for line in filter(_ABSENT.search, output.splitlines()):
        for named in _PATH.findall(line):
            path = os.path.normpath(os.path.join(rules.root or "/", named))
            is_own = any(is_within(path, folder) for folder in ("/proc", "/dev", *rules.links))
            if rules.host_access(path) is Access.NONE and not is_own:
                return path
    return None
