"""The errors that callers of the runtime see. Each message says what to do."""

from typing import Any, ClassVar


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
