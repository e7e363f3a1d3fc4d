"""The errors that callers of the runtime see. Each message says what to do."""

from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from .boundaries import Failure


class RowanError(Exception):
    code: ClassVar[str]

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.details = details


class InvalidArgument(RowanError, ValueError):
    code = "invalid_argument"


class RuntimeClosed(RowanError):
    code = "runtime_closed"

    def __init__(self, message: str = "This runtime is closed. Open another with AgentRuntime.init().") -> None:
        super().__init__(message)


class AgentNotFound(RowanError):
    code = "agent_not_found"


class RunNotFound(RowanError):
    code = "run_not_found"


class RunFailed(RowanError):
    """A Run's result was asked for, and the Run failed."""

    code = "run_failed"

    def __init__(self, run_id: str, failure: "Failure") -> None:
        super().__init__(f"Run {run_id} failed with {failure.code}: {failure.message}", run_id=run_id)
        self.failure = failure


class RunCancelled(RowanError):
    """A Run's result was asked for, and the Run was cancelled."""

    code = "run_cancelled"

    def __init__(self, run_id: str, reason: str | None) -> None:
        super().__init__(f"Run {run_id} was cancelled{f': {reason}' if reason else '.'}", run_id=run_id)
        self.reason = reason


class RunStateConflict(RowanError):
    code = "run_state_conflict"


class InteractionConflict(RowanError):
    code = "interaction_conflict"


class IdempotencyConflict(RowanError):
    code = "idempotency_conflict"


class ResourceCollision(RowanError):
    code = "resource_collision"


class ExtensionsFrozen(RowanError):
    code = "extensions_frozen"


class ConsumerAlreadyActive(RowanError):
    code = "consumer_already_active"


class InvalidCursor(RowanError):
    code = "invalid_cursor"


class StoreUnavailable(RowanError):
    code = "store_unavailable"


class TemporalUnavailable(RowanError):
    code = "temporal_unavailable"


class UnsupportedStoreVersion(RowanError):
    code = "unsupported_store_version"
