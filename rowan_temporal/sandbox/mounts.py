"""The rules as bubblewrap's arguments."""

import contextlib
import os
import stat
from collections import defaultdict

from . import git
from .paths import is_within, lineage, link_target, names_in, open_exactly, opened_folder
from .policy import OWN_FOLDER
from .rules import ENV_FILE, OUTSIDE, STORE, Access, Rule, Rules
from .sockets import reachable_sockets

GIT_FOLDER = f"{OWN_FOLDER}/git"
_STAND_INS = (b"# The sandbox hides this file.", b"# hidden", b"#", b"")
_MAX_STAND_IN_BYTES = 1 << 20
_SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")


class Mounts:
    """The file system of one command. The descriptors that its arguments name are closed with `stack`."""

    def __init__(self, rules: Rules, stack: contextlib.ExitStack) -> None:
        self.arguments: list[str] = []
        self.descriptors: list[int] = []
        self._stack = stack
        # A command needs more places than the file tools do, as nothing judges its paths one by one.
        self._rules = Rules(places=dict(rules.places), links=dict(rules.links))
        self._rules.places |= dict.fromkeys(reachable_sockets(rules), OUTSIDE)
        self._empty_folders: list[str] = []
        for prefix in rules.stores:
            self._hide_store(prefix)
        self._pins = self._folders_to_pin(rules)
        self._mount_all(rules)

    def _mount_all(self, rules: Rules) -> None:
        places = self._rules.places
        if "/" in places:
            self._mount("/")
        # As root, /proc/sys could be written without any capability.
        self.arguments += ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
        for place in sorted(places.keys() - {"/"}):
            self._mount(place)
        for link, target in sorted(self._rules.links.items()):
            self._link(link, target)
        hidden = [os.path.basename(place) for place, rule in places.items() if rule in (ENV_FILE, STORE)]
        for name, text in git.sandbox_files(rules.root or "/", hidden, GIT_FOLDER).items():
            self.arguments += ["--file", self._data(os.fsencode(text)), f"{GIT_FOLDER}/{name}"]
        for folder in self._empty_folders if "/" in places else ["/", *self._empty_folders]:
            self.arguments += ["--remount-ro", folder]

    def _hide_store(self, prefix: str) -> None:
        rules = self._rules
        folder = os.path.dirname(prefix)
        rule, access = rules.rule_for(folder), rules.host_access(folder)
        if access is Access.WRITE and os.path.isfile(prefix):
            # A mount needs a file to cover, and SQLite would trust one that a command made. It ignores an empty one.
            for suffix in _SQLITE_COMPANIONS:
                with contextlib.suppress(FileExistsError):
                    os.mknod(prefix + suffix, stat.S_IFREG | 0o600)
        paths = [os.path.join(folder, name) for name in names_in(folder)] if access else []
        own = [path for path in paths if path.startswith(prefix) and not os.path.islink(path)]
        if access is Access.WRITE:
            rules.places |= dict.fromkeys(own, STORE)
        elif own:
            # A copy of the folder that lacks the store also lacks the files that it has yet to make.
            rules.places[folder] = OUTSIDE
            for path in paths:
                if target := link_target(path):
                    rules.links[path] = target
                elif path not in own:
                    rules.places.setdefault(path, rule)

    def _folders_to_pin(self, rules: Rules) -> dict[str, set[str]]:
        """By writable place, the folders in it that lead to another place, and so must keep their names."""
        pins: dict[str, set[str]] = defaultdict(set)
        watched_links = (link for watched in rules.watched.values() for link in watched.route.links)
        for path in {*self._rules.places, *watched_links} - {"/"}:
            parent = os.path.dirname(path)
            place = self._rules.place_of(parent)
            if place and self._rules.places[place].access is Access.WRITE:
                pins[place] |= {folder for folder in lineage(parent) if folder != place and is_within(folder, place)}
        return pins

    def _mount(self, place: str) -> None:
        rule = self._rules.places[place]
        above = self._rules.rule_for(os.path.dirname(place))
        if above.source:
            self._make_way(place)
        if rule.access is Access.NONE:
            self._cover(place, rule)
            return
        if pins := self._pins.get(place):
            # Linux renames no folder that is a mount point anywhere in the sandbox. These mounts lie under the real
            # one, so a file can still be renamed from one of the folders into another.
            self._bind(place, rule, above)
            for folder in sorted(pins, reverse=True):
                self.arguments += ["--tmpfs", folder]
        self._bind(place, rule, above)

    def _bind(self, place: str, rule: Rule, above: Rule) -> None:
        option = "--bind" if rule.access is Access.WRITE else "--ro-bind"
        if above.access is Access.WRITE and not above.source and not rule.source:
            # Another command could swap this path for a link before bubblewrap gets to it.
            descriptor = self._keep(open_exactly(place, os.O_PATH))
            self.arguments += [f"{option}-fd", descriptor, place]
        else:
            self.arguments += [option if rule.access is Access.WRITE else f"{option}-try", rule.source or place, place]

    def _cover(self, place: str, rule: Rule) -> None:
        if os.path.isdir(place):
            self.arguments += ["--tmpfs", place]
            self._empty_folders.append(place)
        elif rule is ENV_FILE and os.path.isfile(place):
            # Programs that load it go on without its values. Git takes any other size for a change.
            size = min(os.path.getsize(place), _MAX_STAND_IN_BYTES)
            stand_in = next(text for text in _STAND_INS if len(text) <= size).ljust(size)
            mode = f"{os.stat(place).st_mode & 0o777:04o}"
            self.arguments += ["--perms", mode, "--ro-bind-data", self._data(stand_in), place]
        elif os.path.exists(place):
            self.arguments += ["--perms", "0000", "--ro-bind-data", self._data(b""), place]

    def _make_way(self, place: str) -> None:
        """Make a mount's folders in the private /tmp or home, where bubblewrap would follow a command's link."""
        parent, name = os.path.split(place)
        with opened_folder(self._rules.on_host(parent), create=True) as folder, contextlib.suppress(FileNotFoundError):
            if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
                os.unlink(name, dir_fd=folder)

    def _link(self, link: str, target: str) -> None:
        parent, name = os.path.split(link)
        rule = self._rules.rule_for(parent)
        if rule.source:
            with contextlib.suppress(OSError), opened_folder(self._rules.on_host(parent), create=True) as folder:
                os.symlink(target, name, dir_fd=folder)
        elif rule.access is Access.NONE and not is_within(link, "/proc") and not is_within(link, "/dev"):
            self.arguments += ["--symlink", target, link]

    def _data(self, data: bytes) -> str:
        descriptor = os.memfd_create("sandbox")
        os.pwrite(descriptor, data, 0)
        return self._keep(descriptor)

    def _keep(self, descriptor: int) -> str:
        self._stack.callback(os.close, descriptor)
        self.descriptors.append(descriptor)
        return str(descriptor)
