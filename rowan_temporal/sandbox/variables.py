"""The environment variables of a command: an allow-list, with or without the sandbox."""

import os
from collections.abc import Iterable

ALLOWED = (
    *("PATH", "HOME", "TMPDIR", "USER", "LOGNAME", "TZ", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_COLLATE"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "NVM_DIR", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"),
    *("JAVA_HOME", "GOROOT"),
)
_UNATTENDED = {
    **dict.fromkeys(["EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"], "true"),
    **dict.fromkeys(["PAGER", "GIT_PAGER", "MANPAGER"], "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
}


def variables(granted: Iterable[str]) -> dict[str, str]:
    return _UNATTENDED | {name: os.environ[name] for name in (*ALLOWED, *granted) if name in os.environ}
