"""What the core tools of each Run may reach on this worker."""

import asyncio
import contextlib
import contextvars
import functools
import logging
from collections.abc import Sequence
from typing import Any

from ..domain.change import Change
from ..domain.config import AgentConfig
from ..domain.errors import RunNotFound
from ..domain.resources import Skill
from ..domain.runs import RunRecord
from ..sandbox import HOW_TO_DO_WITHOUT, Scratch, clean_up_after_killed_workers, is_turned_off, sandbox_problem
from ..store.records import Records
from ..tools import CORE_TOOLS, Tool, Workspace

logger = logging.getLogger(__name__)

TIDY_SECONDS = 10.0
"""How often a worker looks whether a Run that has private folders here has ended elsewhere."""
_UNCONFINED = "with all the files and network that the worker's user has"


class Workspaces:
    """Makes the workspace of each tool call, and removes a Run's private folders when it ends."""

    def __init__(self, records: Records) -> None:
        is_turned_off()  # A mistyped ROWAN_SANDBOX stops the worker from starting.
        self._records = records
        self._scratch = Scratch()
        self._tidying: asyncio.Task[None] | None = None
        self._run_ended = asyncio.Event()
        self._has_warned = False
        records.runs.on_commit.append(self._committed)

    def for_call(
        self, run: RunRecord, config: AgentConfig, root: str | None, skills: Sequence[Skill], *, may_leave_sandbox: bool
    ) -> Workspace:
        """`may_leave_sandbox` says that a person was shown `why_unsandboxed` for this call, and approved it."""
        if root and self._tidying is None:
            self._tidying = asyncio.create_task(self._tidy(), context=contextvars.Context())
        return Workspace(
            root=root,
            skills=skills,
            hidden=self._records.db.store.files,
            stored_result=functools.partial(self._records.messages.result_text, run.agent_id),
            sandbox=config.sandbox,
            may_leave_sandbox=may_leave_sandbox,
            scratch=self._scratch,
            run_id=run.id,
        )

    async def why_unsandboxed(self, config: AgentConfig, tool: Tool, args: dict[str, Any]) -> str | None:
        """A warning for the person who must approve this call, if it would run a command outside the sandbox."""
        if tool is not CORE_TOOLS["bash"]:
            return None
        if not _wants_sandbox(config):
            return f"The model asks to run this command {_UNCONFINED}." if _asks_to_leave(args) else None
        if problem := await self._problem():
            return f"This command would run outside the sandbox, {_UNCONFINED}. {problem}"
        if _asks_to_leave(args):
            return f"The model asks to run this command outside the sandbox, {_UNCONFINED}. {HOW_TO_DO_WITHOUT}"
        return None

    async def stays_in_cwd(self, config: AgentConfig, tool: Tool, args: dict[str, Any]) -> bool:
        """Whether this is a call of a core tool that can have no effect outside `cwd`."""
        if tool is CORE_TOOLS["bash"]:
            if _asks_to_leave(args) or not _wants_sandbox(config) or await self._problem():
                return False
        elif tool is not CORE_TOOLS["write"] and tool is not CORE_TOOLS["edit"]:
            return False
        try:
            return await asyncio.to_thread(Workspace(root=config.cwd, sandbox=config.sandbox).environment.stays_in_root)
        except OSError:
            return False

    async def close(self) -> None:
        """Remove what this worker kept for its Runs."""
        if self._tidying:
            self._tidying.cancel()
            await asyncio.wait([self._tidying])
            await asyncio.to_thread(self._scratch.close)

    async def _problem(self) -> str | None:
        problem = await sandbox_problem()
        if problem and not self._has_warned:
            self._has_warned = True
            logger.warning("Every command will wait for a person's approval. %s", problem)
        return problem

    def _committed(self, change: Change) -> None:
        if change.run.finished and change.run.id in self._scratch:
            self._run_ended.set()

    async def _tidy(self) -> None:
        await asyncio.to_thread(clean_up_after_killed_workers)
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TIDY_SECONDS):
                    await self._run_ended.wait()
            self._run_ended.clear()
            for run_id in self._scratch.runs:
                if await self._has_ended(run_id):
                    await asyncio.to_thread(self._scratch.remove, run_id)

    async def _has_ended(self, run_id: str) -> bool:
        try:
            return (await self._records.runs.get(run_id)).finished
        except RunNotFound:
            return True
        except Exception:  # The store reports its own outages, and the next round asks again.
            logger.debug("Could not learn whether %s has ended.", run_id, exc_info=True)
            return False


def _wants_sandbox(config: AgentConfig) -> bool:
    return config.sandbox != "none" and not is_turned_off()


def _asks_to_leave(args: dict[str, Any]) -> bool:
    """Anything but a plain no counts, so that no spelling of yes gets past the question."""
    return args.get("unsandboxed") not in (None, False, "false")
