"""What the core tools may reach: the sandbox's table, worked out for one project as it is now."""

import contextlib
import os
import site
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..programs import CONDA_CLIENTS, cache_folder
from . import git, toolchains
from .paths import Route, follow, is_within, lineage, names_in
from .rules import ENV_FILE, OUTSIDE, PROTECTED, READABLE, STORE, WRITABLE, Access, Grant, Rule, Rules, Watched
from .scratch import PREFIX as SCRATCH_PREFIX
from .survey import DEPTH, Survey, is_env_file, survey

OWN_FOLDER = "/dev/.sandbox"
"""Where the sandbox keeps files of its own. No grant can cover /dev."""

_SKILL = Rule(Access.READ, "is in a skill's folder, which is read-only")
_PERSONAL = Rule(Access.NONE, "is among the home folder's settings, which tools may not touch")
_CREDENTIAL = Rule(Access.NONE, "may hold a toolchain's credentials")
_UNREADABLE = Rule(Access.NONE, "is in a folder that the worker may not list, so it cannot be checked for secrets")
_PROGRAMS_OF_THE_WORKER = ("bwrap", "git", "temporal", "bash", *CONDA_CLIENTS)


def rules_for(grant: Grant, private: str | None) -> Rules:
    """`private` is the folder that holds the Run's own `tmp` and `home`, if it has them."""
    return _Policy(grant).build(private)


def rule_by_name(rules: Rules, path: str) -> Rule | None:
    """What holds for a path because of its name, although it may not exist yet. Some file systems ignore case."""
    if rules.host_access(path) is not Access.WRITE or rules.place_of(path) not in rules.projects:
        return None
    names = path.removeprefix(rules.place_of(path) or "").casefold().strip("/").split("/")
    if len(names) <= DEPTH + 1 and is_env_file(names[-1]) and not os.path.isdir(path):
        return ENV_FILE
    restricted = {place.casefold(): rule for place, rule in rules.places.items() if rule.access < Access.WRITE}
    restricted |= {watched.route.real.casefold(): PROTECTED for watched in rules.watched.values()}
    for folder in list(lineage(path.casefold()))[: len(names)]:
        if folder in restricted:
            return restricted[folder]
    in_git = ".git" in names and (names[-1] == ".git" or not set(names).isdisjoint(git.CONTROL_FILES))
    return PROTECTED if in_git or ".rowan" in names else None


class _Policy:
    """It builds the rules in order: what is granted, what is taken back from that, and what may also be read."""

    def __init__(self, grant: Grant) -> None:
        self._grant, self._rules = grant, Rules()
        self._home = os.path.realpath(os.path.expanduser("~"))
        self._found = Survey()

    def build(self, private: str | None) -> Rules:
        rules = self._rules
        rules.stores += [os.path.realpath(prefix) for prefix in self._grant.stores]
        if self._grant.root is None:
            self._allow_skills()
            return rules
        self._allow_projects(self._grant.root)
        for project in rules.projects:
            self._found.add(survey(project))
        rules.special_files = self._found.special_files
        self._protect_repositories()
        self._protect_rowan_folders()
        self._protect_the_worker()
        self._hide_home_settings()
        self._allow_toolchains()
        self._allow_skills()
        self._allow_named(self._grant.settings.read, READABLE)
        self._hide_secrets()
        self._allow_named(self._grant.settings.read, READABLE, exactly=True)
        self._allow_named(self._grant.settings.write, WRITABLE, exactly=True)
        if private:
            self._add_private_folders(private)
        return rules

    # What is granted.

    def _allow_projects(self, root: str) -> None:
        rules, route = self._rules, follow(root)
        rules.root = route.real
        for part in toolchains.system():
            self._allow(part, READABLE)
        for path in toolchains.system_data():
            self._hide(path, OUTSIDE)
        self._allow(route, WRITABLE)
        self._allow_named(self._grant.settings.write, WRITABLE)
        writable = [place for place, rule in rules.places.items() if rule is WRITABLE]
        rules.projects = [place for place in writable if os.path.isdir(place)]
        # A linked worktree or a submodule keeps its repository elsewhere, and a commit writes there.
        folder = git.folder_of(f"{route.real}/.git")
        if rules.host_access(folder) is not Access.WRITE and git.belongs_to(folder, route.real):
            self._allow(follow(git.common_folder(folder)), WRITABLE)

    def _allow_named(self, paths: Iterable[str], rule: Rule, *, exactly: bool = False) -> None:
        """With `exactly`, a path that is protected by default gives way to a setting that names it, or a part of it."""
        for path in paths:
            named = os.path.join(self._rules.root or "/", os.path.expanduser(path))
            if os.path.exists(named) and (exactly or self._rules.rule_for(os.path.realpath(named)) is not _PERSONAL):
                self._allow(follow(named), rule)

    def _allow_toolchains(self) -> None:
        rules = self._rules
        folders = [folder for folder in toolchains.search_path() if not self._can_be_redirected(folder)]
        for route in toolchains.on_path(folders, self._home):
            self._allow(route, READABLE)
        for environment in self._found.virtual_environments:
            parts = toolchains.base_python(environment, self._home)
            for part in parts:
                self._allow(follow(part), READABLE)
            if parts:
                links = follow(f"{environment}/bin/python").links
                rules.links |= {link: target for link, target in links.items() if not rules.host_access(link)}
        for place in [place for place, rule in rules.places.items() if rule is READABLE]:
            for path in toolchains.credentials_in(place):
                self._hide(path, _CREDENTIAL)

    def _allow_skills(self) -> None:
        by_parent = defaultdict(set)
        for path in filter(os.path.isabs, self._grant.skills):
            folder = os.path.dirname(path)
            parent, name = os.path.split(path if toolchains.is_shared(folder, self._home) else folder)
            by_parent[parent].add(name)
        for parent, names in by_parent.items():
            paths = [os.path.join(parent, name) for name in sorted(names)]
            # Each rule costs a command a mount, so a folder of nothing but selected skills gets just one.
            if len(names) > 1 and names == set(names_in(parent)):
                paths = [parent, *filter(os.path.islink, paths)]
            for path in filter(os.path.exists, paths):
                self._allow(follow(path), _SKILL)

    def _allow(self, route: Route, rule: Rule) -> None:
        rules = self._rules
        # A command could have made such a link, and pointed it anywhere.
        if any(rules.host_access(link) is Access.WRITE for link in route.links):
            return
        rules.links |= route.links
        current = rules.rule_for(route.real)
        if current.access < rule.access and current is not STORE:
            rules.places[route.real] = rule

    def _can_be_redirected(self, path: str) -> bool:
        try:
            route = follow(path)
        except OSError:
            return True
        return any(self._rules.host_access(step) is Access.WRITE for step in (route.real, *route.links))

    def _add_private_folders(self, private: str) -> None:
        rules = self._rules
        home_is_taken = rules.host_access(self._home) or self._home in ("/", "/tmp", "/dev/null")
        rules.home = f"{OWN_FOLDER}/home" if home_is_taken else self._home
        if not home_is_taken:
            rules.links |= follow(os.path.expanduser("~")).links
        for place, name in (("/tmp", "tmp"), (rules.home, "home")):
            rules.places.setdefault(place, Rule(Access.WRITE, source=f"{private}/{name}"))
        # A write beside the project must fail, and not seem to work while it lands in a private folder.
        parent = os.path.dirname(rules.root or "/")
        if rules.rule_for(parent).source and not os.path.basename(parent).startswith("."):
            rules.places.setdefault(parent, OUTSIDE)

    # What is taken back.

    def _is_of_a_worktree_out_of_sight(self, git_folder: str) -> bool:
        """Git would take that worktree for deleted, and `git worktree prune` or `git gc` would drop its index."""
        link = git.backlink(git_folder)
        return link is not None and self._rules.host_access(link) is Access.NONE and os.path.exists(link)

    def _protect_repositories(self) -> None:
        rules, pending, seen = self._rules, list(self._found.repositories), set()
        while pending:
            repository = pending.pop()
            if (identity := _identity(repository)) in seen:
                continue
            seen.add(identity)
            folder, worktree = git.folder_of(repository), os.path.dirname(repository)
            if os.path.islink(repository) and os.path.isdir(repository):
                rules.watched[repository] = Watched(follow(repository), existed=True)
            elif not os.path.isdir(repository):
                self._protect(repository)
            if rules.host_access(folder) is not Access.WRITE:
                continue
            for related in git.related_folders(folder):
                if rules.host_access(related) is Access.WRITE and related not in rules.git_folders:
                    rules.git_folders.add(related)
                    if self._is_of_a_worktree_out_of_sight(related):
                        self._protect(related)
                        continue
                    for name in git.CONTROL_FILES:
                        self._protect(f"{related}/{name}")
            for path in git.configured_paths(folder, worktree):
                self._protect(path)
            pending += git.submodules(folder, worktree)
        # The project may be one folder of a repository, and still hold that repository's hooks.
        outer = next((path for path in lineage(rules.root or "/") if os.path.exists(f"{path}/.git")), None)
        if outer and outer != rules.root:
            for path in git.configured_paths(git.folder_of(f"{outer}/.git"), outer):
                self._protect(path)

    def _protect_rowan_folders(self) -> None:
        rules = self._rules
        rules.rowan_folders = {os.path.join(rules.root or "/", ".rowan"), *self._found.rowan_folders}
        for folder in sorted(rules.rowan_folders):
            self._protect(folder, link_depth=3)
            rules.stores.append(os.path.realpath(f"{folder}/rowan.db"))

    def _protect_the_worker(self) -> None:
        """Its Python, this package, and the programs that it would find on PATH."""
        paths = [str(Path(__file__).parents[1]), str(cache_folder()), site.getusersitepackages()]
        for prefix in {sys.prefix, sys.base_prefix}:
            # `python -m venv .` makes the project itself the environment.
            holds_a_project = any(is_within(project, os.path.realpath(prefix)) for project in self._rules.projects)
            paths += [f"{prefix}/{name}" for name in ("bin", "lib", "pyvenv.cfg")] if holds_a_project else [prefix]
        paths += [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
        paths += [os.environ.get(name, "") for name in ("ROWAN_BWRAP_BIN", "ROWAN_TEMPORAL_BIN")]
        for path in filter(os.path.isabs, paths):
            self._protect(path, link_depth=0)
        for folder in os.get_exec_path():
            if self._can_be_redirected(os.path.abspath(folder)):
                for name in _PROGRAMS_OF_THE_WORKER:
                    self._protect(os.path.abspath(os.path.join(folder, name)), link_depth=0)

    def _hide_home_settings(self) -> None:
        """A project that is the home folder, or holds it, does not bring the keys and start-up files along."""
        if self._home != "/" and self._rules.host_access(self._home) is Access.WRITE:
            for name in names_in(self._home):
                path = f"{self._home}/{name}"
                if name.startswith(".") and name not in (".git", ".gitignore", ".rowan") and not is_env_file(name):
                    self._hide(path, _PERSONAL)
            for name in (".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshrc", ".zshenv", ".zprofile"):
                self._protect(f"{self._home}/{name}")
            for name in (".gitconfig", ".config", ".local", ".ssh"):
                self._protect(f"{self._home}/{name}")

    def _hide_secrets(self) -> None:
        rules = self._rules
        rules.stores.append(os.path.join(os.path.realpath(tempfile.gettempdir()), SCRATCH_PREFIX))
        for path in self._found.env_files:
            self._hide(path, ENV_FILE)
        for folder in self._found.unreadable:
            self._hide(folder, _UNREADABLE)
        secrets = {place: ENV_FILE for place, rule in rules.places.items() if rule is ENV_FILE}
        for path, rule in _other_names({**secrets, **dict.fromkeys(rules.stores, STORE)}, rules.projects):
            self._hide(path, rule)

    def _protect(self, path: str, link_depth: int = 1) -> None:
        """Make a path read-only, along with whatever the links in it lead to, down to `link_depth`."""
        real = self._restrict(path, PROTECTED)
        if real and self._rules.rule_for(real) is PROTECTED:
            for link in _links_in(real, link_depth):
                self._restrict(link, PROTECTED)

    def _hide(self, path: str, rule: Rule) -> None:
        if os.path.lexists(path):
            self._restrict(path, rule)

    def _restrict(self, path: str, rule: Rule) -> str | None:
        """Lower the access to where a path leads, and return that place if it exists."""
        rules = self._rules
        try:
            route = follow(path)
        except OSError:  # A loop leads nowhere, until a command replaces it.
            route = Route(path, {path: os.readlink(path)} if os.path.islink(path) else {})
        # A link can name any folder, even the project's own, which has to stay as it was granted.
        is_open = rules.host_access(route.real) > rule.access and route.real not in rules.projects
        exists = os.path.exists(route.real)
        if is_open and exists:
            rules.places[route.real] = rule
        elif is_open and (closed := _closed_folder_above(route.real)):
            rules.places[closed] = _UNREADABLE
            return None
        replaceable = {link: target for link, target in route.links.items() if rules.host_access(link) is Access.WRITE}
        if replaceable or (is_open and not exists):
            rules.watched[path] = Watched(Route(route.real, replaceable), exists)
        return route.real if exists else None


def _identity(repository: str) -> str:
    parent, name = os.path.split(repository)
    return os.path.join(os.path.realpath(parent), name)


def _closed_folder_above(path: str) -> str | None:
    """A command that takes away a folder's permissions could otherwise make what is in it seem to be missing."""
    nearest = next(folder for folder in lineage(path) if os.path.exists(folder))
    return nearest if os.path.isdir(nearest) and not os.access(nearest, os.X_OK) else None


def _links_in(folder: str, depth: int) -> Iterator[str]:
    if depth:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith("rowan.db"):
                    continue
                if entry.is_symlink():
                    yield entry.path
                elif entry.is_dir():
                    yield from _links_in(entry.path, depth - 1)


def _other_names(secrets: dict[str, Rule], projects: list[str]) -> Iterator[tuple[str, Rule]]:
    """The hard links to these files. Finding one takes a walk of the whole project, but there hardly ever is one."""
    linked = {}
    for path, rule in secrets.items():
        with contextlib.suppress(OSError):
            status = os.stat(path)
            if status.st_nlink > 1 and os.path.isfile(path):
                linked[status.st_dev, status.st_ino] = rule
    for project in projects if linked else ():
        for folder, _, names in os.walk(project):
            for name in names:
                with contextlib.suppress(OSError):
                    status = os.lstat(path := os.path.join(folder, name))
                    if (status.st_dev, status.st_ino) in linked:
                        yield path, linked[status.st_dev, status.st_ino]
