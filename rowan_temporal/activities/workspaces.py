"""What the core tools of each Run may reach on this worker."""

import functools
from collections.abc import Sequence
from typing import Any

from ..domain.config import AgentConfig
from ..domain.resources import Skill
from ..domain.runs import RunRecord
from ..store.records import Records
from ..tools import Tool, Workspace


class Workspaces:
    """Makes the workspace of each tool call."""

    def __init__(self, records: Records) -> None:
        self._records = records

    def for_call(
        self, run: RunRecord, config: AgentConfig, root: str | None, skills: Sequence[Skill], *, may_leave_sandbox: bool
    ) -> Workspace:
        """`may_leave_sandbox` says that a person was shown `why_unsandboxed` for this call, and approved it."""
        return Workspace(
            root=root,
            skills=skills,
            hidden=self._records.db.store.files,
            stored_result=functools.partial(self._records.messages.result_text, run.agent_id),
        )

    async def why_unsandboxed(self, config: AgentConfig, tool: Tool, args: dict[str, Any]) -> str | None:
        """A warning for the person who must approve this call, if it would run a command outside the sandbox."""
        return None

    async def stays_in_cwd(self, config: AgentConfig, tool: Tool, args: dict[str, Any]) -> bool:
        """Whether this is a call of a core tool that can have no effect outside `cwd`."""
        return False

    async def close(self) -> None:
        """Remove what this worker kept for its Runs."""
