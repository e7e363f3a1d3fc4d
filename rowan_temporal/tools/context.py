"""What a tool knows of its call."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..domain.calls import Progress
from ..domain.errors import InvalidArgument
from ..domain.interactions import RunInteractionDriver
from ..domain.records import parse
from ..domain.values import checked_json, new_id
from .workspace import Workspace

logger = logging.getLogger(__name__)

_FROM_CWD = Workspace()


@dataclass(kw_only=True)
class ToolContext:
    """Every field has a default, so a unit test can call a tool with `ToolContext()`."""

    tool_call_id: str = field(default_factory=lambda: new_id("call"))
    """The same on every attempt, so it is fit for an outside idempotency key."""
    agent_id: str = ""
    run_id: str = ""
    agent_metadata: dict[str, Any] = field(default_factory=dict)
    run_metadata: dict[str, Any] = field(default_factory=dict)
    cwd: str | None = None
    interaction: RunInteractionDriver = field(default_factory=RunInteractionDriver, repr=False)
    workspace: Workspace = field(default=_FROM_CWD, repr=False)
    on_progress: Callable[[Progress], None] = field(default=lambda _: None, repr=False)

    def __post_init__(self) -> None:
        if self.workspace is _FROM_CWD:
            self.workspace = Workspace(root=self.cwd)

    def report_progress(self, report: dict[str, Any] | Progress) -> None:
        """Safe from any thread. Reports coalesce, so each should stand alone. A bad one is logged and dropped."""
        try:
            progress = parse(Progress, checked_json(report, "The report"), "report")
        except InvalidArgument as error:
            logger.warning("Dropped a progress report of tool call %s. %s", self.tool_call_id, error)
        else:
            self.on_progress(progress)
