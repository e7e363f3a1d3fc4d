"""What an Agent was granted, and the table of paths that follows from it."""

import enum
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..domain.config import Sandbox
from .paths import Route, lineage, link_target


@dataclass(frozen=True)
class Grant:
    """All that decides what the core tools may reach."""

    root: str | None = None
    """An absolute path. Without one, only the skills can be read."""
    settings: Sandbox = field(default_factory=Sandbox)
    skills: Sequence[str] = ()
    """The paths of the selected skills' files."""
    stores: Sequence[str] = ()
    """Absolute prefixes of the paths of the store's own files."""


class Access(enum.IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


class Rule(NamedTuple):
    """What holds for a path and all below it, until a deeper rule says otherwise."""

    access: Access
    why: str = ""
    """It completes a sentence that starts with a refused path."""
    source: str | None = None
    """For the private /tmp and home, the folder that really holds their files."""


OUTSIDE = Rule(Access.NONE, "is outside the workspace")
STORE = Rule(Access.NONE, "belongs to the runtime's store, which tools may not touch")
ENV_FILE = Rule(Access.NONE, "is a .env file, which tools may not touch")
WRITABLE = Rule(Access.WRITE)
READABLE = Rule(Access.READ, "is outside the workspace, and read-only")
PROTECTED = Rule(Access.READ, "is read-only, because it decides what runs later, outside the sandbox")


class Watched(NamedTuple):
    """A protected path as it was before a command."""

    route: Route
    existed: bool


@dataclass
class Rules:
    """The one definition that both the file tools and commands obey. Its paths have no links in them."""

    root: str | None = None
    home: str = ""
    places: dict[str, Rule] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    """The links on the way to the places, such as /bin, which a command needs as well."""
    stores: list[str] = field(default_factory=list)
    """Every path that starts with one of these is out of reach, whether or not it exists yet."""
    projects: list[str] = field(default_factory=list)
    """The folders that were granted for writing."""
    watched: dict[str, Watched] = field(default_factory=dict)
    """The protected paths that no mount can hold, as they are missing or lead through a link."""
    git_folders: set[str] = field(default_factory=set)
    rowan_folders: set[str] = field(default_factory=set)
    special_files: list[str] = field(default_factory=list)
    """What the projects hold that may be a socket."""

    def place_of(self, path: str) -> str | None:
        return next((place for place in lineage(path) if place in self.places), None)

    def rule_for(self, path: str) -> Rule:
        if path.casefold().startswith(tuple(prefix.casefold() for prefix in self.stores)):
            return STORE
        place = self.place_of(path)
        return self.places[place] if place else OUTSIDE

    def host_access(self, path: str) -> Access:
        """The access to the host's own file of that name, which a private folder covers."""
        rule = self.rule_for(path)
        return Access.NONE if rule.source else rule.access

    def on_host(self, path: str) -> str:
        """Where the file that a command knows by this path really is."""
        place = self.place_of(path)
        source = self.places[place].source if place else None
        return source + path.removeprefix(place) if place and source else path

    def link_at(self, path: str) -> str | None:
        """The target of the link that a command would find at this path."""
        if path in self.links or self.rule_for(path).access is Access.NONE:
            return self.links.get(path)
        return link_target(self.on_host(path))

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self.on_host(path))
