"""What a Run's workflow gets from the worker that runs it, through one of Temporal's extern functions."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from ..domain.runs import CodeRef

NAME = "rowan_worker"


@dataclass(frozen=True)
class Worker:
    """The worker, as one workflow execution sees it."""

    find_code: Callable[[CodeRef], Callable[[Any], Awaitable[Any]] | str]
    """A phase's function, or why this worker does not have it."""
    expect_code: Callable[[], None]
    """Tells the worker, a step in advance, that the host's own code will run."""
    redact: Callable[[Any], Any]
    """Takes the worker's credentials out of a JSON value."""
    accepts_unsigned: bool
    """Whether this Run's history began before its store signed anything."""


def worker() -> Worker:
    found: Worker = workflow.extern_functions()[NAME]()
    return found
