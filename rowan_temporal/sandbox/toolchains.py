"""The programs and libraries that a command may read: the system's, and those of the toolchains on PATH.

Only the parts of an installation that hold code are named, so the credentials that sit beside them stay out of reach.
"""

import functools
import glob
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence

from .paths import Route, follow, is_within, names_in, stamp

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store")
SYSTEM_SETTINGS = (
    *("alternatives", "ld.so.cache", "passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "localtime"),
    *("os-release", "protocols", "services", "mime.types", "fonts", "python3.*", "java", "java-*"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/tls/cert.pem"),
    *("pki/ca-trust", "ca-certificates/extracted", "crypto-policies", "maven/m2.conf", "maven/logging"),
)
"""All that a command sees of /etc."""
_SYSTEM_DATA = ("/usr/src", "/usr/local/src", "/usr/local/etc", "/usr/local/var", "/etc/java-*/management")
"""Applications and their settings are kept here, among the programs."""

_PROGRAM_FOLDERS = {"bin", "sbin", "shims", "condabin", ".bin"}
_LIBRARIES = ("bin", "lib", "lib64", "libexec", "include")
_PARTS_BY_MARKER = {
    "pyvenv.cfg": ("pyvenv.cfg",),
    "conda-meta": ("conda-meta", "ssl", f"{os.uname().machine}-conda-linux-gnu"),
    "shims": ("shims", "versions", "version", "installs", "plugins", "pyenv.d", "rbenv.d", "nodenv.d"),
    "go.env": ("go.env", "pkg", "src", "VERSION"),
    "release": ("release", "conf", "jmods"),
    "Cellar": ("Cellar", "opt"),
}
"""What else an installation needs, by a file or folder that tells its kind."""
_CREDENTIALS = ("pip.conf", ".condarc", ".npmrc", "etc/npmrc", "lib/node_modules/npm/npmrc", ".env")
_INSTALLATIONS_IN = {"usr": (".", "local"), "lib": ("..",), "versions": ("*", "*/envs/*"), "installs": ("*/*",)}
_MAX_LOOSE_PROGRAMS = 64


@functools.cache
def system() -> list[Route]:
    settings = (path for pattern in SYSTEM_SETTINGS for path in sorted(glob.glob(f"/etc/{pattern}")))
    return _routes([*SYSTEM, *settings])


def system_data() -> list[str]:
    return [path for pattern in _SYSTEM_DATA for path in glob.glob(pattern)]


def search_path() -> list[str]:
    """The absolute folders on PATH. A relative one means a folder of the project."""
    return list(dict.fromkeys(os.path.normpath(folder) for folder in os.get_exec_path() if os.path.isabs(folder)))


def on_path(folders: Sequence[str], home: str) -> list[Route]:
    """The toolchains that these folders of PATH, and the worker's own Python, belong to."""
    rustup = os.environ.get("RUSTUP_HOME") or f"{home}/.rustup"
    return _on_path(tuple((folder, stamp(folder)) for folder in folders), home, rustup)


@functools.lru_cache(maxsize=32)
def _on_path(stamped: tuple[tuple[str, object], ...], home: str, rustup: str) -> list[Route]:
    paths = [*python_parts(sys.prefix, home), *python_parts(sys.base_prefix, home)]
    for folder, _ in stamped:
        real = os.path.realpath(folder)
        if os.path.basename(folder) not in _PROGRAM_FOLDERS or is_shared(real, home):
            # It may be a folder of data, so only its programs count.
            programs = filter(_is_program, (f"{folder}/{name}" for name in names_in(folder) if name[0] != "."))
            paths += list(programs)[:_MAX_LOOSE_PROGRAMS]
        elif real not in ("/usr/bin", "/usr/sbin", "/bin", "/sbin"):
            paths += [folder, *_installation(os.path.dirname(real), home), *_linked_programs(real, home)]
        if os.path.exists(f"{folder}/rustup"):
            paths += [f"{rustup}/toolchains", f"{rustup}/settings.toml"]
    return _routes(paths)


def _linked_programs(folder: str, home: str) -> Iterator[str]:
    """What the links in a folder lead to, as pipx, uv and virtual environments make them."""
    for name in names_in(folder):
        link = f"{folder}/{name}"
        if os.path.islink(link) and _is_program(link):
            yield link
            route = follow(link)
            for step in (*route.links, route.real):
                prefix, parent = os.path.split(os.path.dirname(step))
                if parent == "bin":
                    yield from python_parts(prefix, home)


def python_parts(prefix: str, home: str) -> list[str]:
    """An installation, and if it is a virtual environment, the Python that it was made from."""
    parts = _installation(prefix, home)
    if os.path.exists(f"{prefix}/pyvenv.cfg"):
        parts += [f"{prefix}/bin/python", *base_python(prefix, home)]
    return parts


def base_python(environment: str, home: str) -> list[str]:
    """The Python behind a virtual environment. A command can forge one, so nothing but a real Python is accepted."""
    prefix, parent = os.path.split(os.path.dirname(os.path.realpath(f"{environment}/bin/python")))
    is_python = parent == "bin" and glob.glob("lib*/p*3*/os.py", root_dir=prefix)
    return _installation(prefix, home) if is_python else []


def _installation(prefix: str, home: str) -> list[str]:
    if is_shared(prefix, home) or prefix in ("/usr", "/usr/local"):
        return []
    present = set(names_in(prefix))
    parts = list(_LIBRARIES)
    # Every application keeps its data in ~/.local/share.
    if "lib" in present and os.path.basename(prefix) != ".local":
        parts.append("share")
    parts += [part for marker, more in _PARTS_BY_MARKER.items() if marker in present for part in more]
    return [f"{prefix}/{part}" for part in parts if part in present]


def credentials_in(part: str) -> list[str]:
    """The package managers' settings that lie among the code, as in each of pyenv's `versions`."""
    patterns = _INSTALLATIONS_IN.get(os.path.basename(part), ())
    prefixes = (f"{part}/{found}" for pattern in patterns for found in glob.glob(pattern, root_dir=part))
    paths = (f"{prefix}/{name}" for prefix in prefixes for name in _CREDENTIALS)
    return [path for path in paths if os.access(path, os.F_OK)]


def is_shared(folder: str, home: str) -> bool:
    """Whether a folder holds everything and anything, as the home folder and those above it do."""
    return is_within(home, folder) or folder in ("/tmp", "/var", "/var/tmp", "/etc", tempfile.gettempdir())


def _is_program(path: str) -> bool:
    try:
        if not (os.path.isfile(path) and os.access(path, os.X_OK)):
            return False
        with open(path, "rb") as file:
            return file.read(4).startswith((b"#!", b"\x7fELF"))
    except OSError:
        return False


def _routes(paths: Sequence[str]) -> list[Route]:
    """Outer folders come first, so that what they already cover needs no rule of its own."""
    routes = [follow(path) for path in dict.fromkeys(paths) if os.path.exists(path)]
    return sorted(routes, key=lambda route: len(route.real))
