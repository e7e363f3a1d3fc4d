"""The part of the runtime that loads resources. `bootstrap` is given it before any Run can execute."""

import asyncio
from collections.abc import Iterable
from typing import Any, get_args

from ..domain.errors import ExtensionsFrozen, InvalidArgument, RuntimeClosed
from ..domain.resources import Kind, LoadResult
from ..domain.values import checked_key
from ..resources.contents import Code, Contents
from ..resources.files import Directory
from .assembly import Assembly

Values = Iterable[Any] | None


class Loader:
    """Each `load_*` replaces one source, whole or not at all, and changes no Run that has begun."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._closing: asyncio.Task[None] | None = None

    def _open(self) -> Assembly:
        # While it drains, tools and hooks may still be using it.
        if self._assembly.services.records.db.closed:
            raise RuntimeClosed
        return self._assembly

    async def load_agents(
        self, *, source_id: str, values: Values = None, directory: Directory | None = None
    ) -> LoadResult:
        return await self._open().services.registry.load("agents", source_id, values, directory)

    async def load_tools(
        self, *, source_id: str, values: Values = None, directory: Directory | None = None
    ) -> LoadResult:
        return await self._open().services.registry.load("tools", source_id, values, directory)

    async def load_skills(
        self, *, source_id: str, values: Values = None, directory: Directory | None = None
    ) -> LoadResult:
        return await self._open().services.registry.load("skills", source_id, values, directory)

    async def load_phases(
        self, *, source_id: str, values: Values = None, directory: Directory | None = None
    ) -> LoadResult:
        return await self._open().services.registry.load("phases", source_id, values, directory)

    async def load_extensions(
        self, *, source_id: str, values: Values = None, directory: Directory | None = None
    ) -> LoadResult:
        """Only inside `bootstrap`."""
        return await self._open().services.extensions.load(source_id, values, directory)

    async def unload(self, *, kind: Kind, source_id: str) -> None:
        """Empty a source. `kind` is `agents`, `tools`, `skills`, `phases` or `extensions`."""
        plural: Any = f"{str(kind).removesuffix('s')}s"
        if plural not in get_args(Kind):
            raise InvalidArgument(f"kind must be one of: {', '.join(get_args(Kind))}.")
        services = self._open().services
        if plural == "extensions" and source_id in services.extensions.loaded:
            raise ExtensionsFrozen(f"This runtime runs {source_id!r}. Take it out of `bootstrap` before unloading it.")
        await services.registry.install(plural, checked_key(source_id, "source_id"), Contents(), Code())
