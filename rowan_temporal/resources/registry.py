"""Loading sources: each is recorded in the store, and its code is kept in this process."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..domain.errors import InvalidArgument
from ..domain.records import parse
from ..domain.resources import AgentDefinition, Kind, LoadResult, Phase, Skill, Skipped
from ..domain.runs import CodeRef
from ..domain.values import checked_key, now
from ..store.records import Records
from ..tools import McpConnection, McpServer, Tool, as_tool
from .contents import Code, Contents, as_phase
from .files import Directory, read_agents, read_phases, read_skills
from .toolfiles import read_tools

log = logging.getLogger("rowan_temporal")

_READERS: dict[str, Callable[[Directory], tuple[list[Any], list[Skipped]]]] = {
    "agents": read_agents,
    "tools": read_tools,
    "skills": read_skills,
    "phases": read_phases,
}


def origin(kind: str, source_id: str) -> str:
    return f"{kind}/{source_id}"


class Registry:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._loads: dict[str, list[Code]] = {}
        self._loading = asyncio.Lock()
        self.on_load: Callable[[], None] = lambda: None

    async def load(
        self, kind: Kind, source_id: str, values: Iterable[Any] | None, directory: Directory | None
    ) -> LoadResult:
        checked_key(source_id, "source_id")
        if values is None and directory is None:
            raise InvalidArgument("Give `values` or `directory`. To empty a source, use unload().")
        if isinstance(values, str | Mapping) or not isinstance(values or (), Iterable):
            raise InvalidArgument("`values` must be a list of resources.")
        found, skipped = ([], []) if directory is None else await self._read(kind, source_id, directory)
        found += values or ()
        code, connections = Code(), list[McpConnection]()
        try:
            if kind == "tools":
                contents = await _open_tools(found, code, connections)
            elif kind == "phases":
                contents = Contents(phases=[as_phase(value) for value in found])
                code.phases = {phase.name: phase for phase in contents.phases}
            elif kind == "skills":
                contents = Contents(skills=[parse(Skill, value, "skill") for value in found])
            else:
                contents = Contents(agents=[parse(AgentDefinition, value, "definition") for value in found])
            await self.install(kind, source_id, contents, code)
        except BaseException:
            await asyncio.gather(*(connection.aclose() for connection in connections))
            raise
        return LoadResult(registered=contents.names(), skipped=skipped)

    async def install(self, kind: Kind, source_id: str, contents: Contents, code: Code) -> None:
        text = contents.checked(source_id).model_dump_json(exclude_defaults=True)
        async with self._loading:
            code.revision = (await self._records.sources.record(kind, source_id, text)).revision
            loads = self._loads.setdefault(origin(kind, source_id), [])
            if loads:
                loads[-1].replaced_at = now()
            self._loads[origin(kind, source_id)] = [*loads, code]
        self.on_load()

    def tool(self, source: str, name: str, revision: int) -> Tool | None:
        return next((code.tools[name] for code in self._nearest(source, revision) if name in code.tools), None)

    def phase(self, source: str, name: str, revision: int, fingerprint: str | None = None) -> Phase | None:
        """Workflow threads call this too."""
        for code in self._nearest(source, revision):
            phase = code.phases.get(name)
            if phase and phase.run and fingerprint in (None, phase.fingerprint):
                return phase
        return None

    def lacks(self, ref: CodeRef) -> str | None:
        """Why a phase that was caught mid-function cannot resume in this process."""
        if self.phase(ref.source_id, ref.name, ref.revision, ref.fingerprint):
            return None
        if self.phase(ref.source_id, ref.name, ref.revision):
            return (
                f"The code of phase {ref.name!r} changed while this Run was inside it. Restore the old code "
                f"({ref.fingerprint}) and the Run resumes, or cancel the Run."
            )
        return missing_code("phase", ref.name, ref.source_id)

    def secrets(self) -> list[str]:
        loads = (code for loads in list(self._loads.values()) for code in loads)  # Workflow threads call this too.
        return [secret for code in loads for connection in code.connections for secret in connection.secrets]

    async def release_replaced(self) -> None:
        """Let go of replaced code that no Run can still use."""
        if not any(len(loads) > 1 for loads in self._loads.values()):
            return
        # A Run pins its sources a moment before it is seen to have begun.
        horizon = await self._records.runs.oldest_unfinished() - 60
        for source, loads in list(self._loads.items()):
            spent = [code for code in loads if code.replaced_at is not None and code.replaced_at < horizon]
            self._loads[source] = self._loads[source][len(spent) :]
            await _close(spent)

    async def close(self) -> None:
        await _close([code for loads in self._loads.values() for code in loads])

    def _nearest(self, source: str, revision: int) -> list[Code]:
        """What was loaded when the Run began, or else what was loaded first after a restart."""
        loads = self._loads.get(source, [])
        earlier = [code for code in loads if code.revision <= revision]
        return earlier[::-1] + loads[len(earlier) :]

    async def _read(self, kind: Kind, source_id: str, directory: Directory) -> tuple[list[Any], list[Skipped]]:
        if not Path(directory).expanduser().exists():
            for pin in await self._records.sources.current([source_id]):
                if (pin.kind, pin.source_id) == (kind, source_id) and await self._records.sources.contents(pin) != "{}":
                    raise InvalidArgument(
                        f"There is no folder {os.fspath(directory)}, and source {source_id!r} holds {kind} that "
                        "would be lost. Fix `directory`, or empty the source with unload()."
                    )
        found, skipped = await asyncio.to_thread(_READERS[kind], directory)
        for file in skipped:
            log.warning("Skipped %s:%d: %s", file.path, file.line, file.reason)
        return found, skipped


def missing_code(what: str, name: str, source: str) -> str:
    kind, _, source_id = source.partition("/")
    return f"This worker has not loaded the {what} {name!r}. Load source {source_id!r} with load_{kind}()."


async def _open_tools(values: list[Any], code: Code, connections: list[McpConnection]) -> Contents:
    tools: list[Tool] = []
    for value in values:
        if isinstance(value, McpServer):
            connections.append(await value.open())
            tools += connections[-1].tools
        else:
            tools.append(as_tool(value))
    code.tools, code.connections = {tool.name: tool for tool in tools}, connections
    return Contents(tools=[tool.spec for tool in tools])


async def _close(loads: list[Code]) -> None:
    await asyncio.gather(*(connection.aclose() for code in loads for connection in code.connections))
