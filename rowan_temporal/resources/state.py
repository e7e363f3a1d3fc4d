"""An extension's private state, at three scopes."""

from typing import Any, Protocol

from ..domain.callables import call
from ..domain.values import checked_json, checked_key


class ExtensionHost(Protocol):
    """Keeps extensions' state. A scope is a Run's id, an Agent's id or `"global"`. Methods may be plain or async."""

    def get(self, extension: str, scope: str, key: str) -> Any:
        """The value, or `None`."""

    def set(self, extension: str, scope: str, key: str, value: Any) -> Any: ...

    def delete(self, extension: str, scope: str, key: str) -> Any: ...

    def drop(self, scope: str) -> Any:
        """Forget a scope, for every extension."""


class StateScope:
    def __init__(self, host: ExtensionHost, extension: str, scope: str) -> None:
        self._host, self._where = host, (extension, checked_key(scope, "The scope's id"))

    async def get(self, key: str, default: Any = None) -> Any:
        value = await call(self._host.get, *self._where, checked_key(key, "key"))
        return default if value is None else value

    async def set(self, key: str, value: Any) -> None:
        await call(self._host.set, *self._where, checked_key(key, "key"), checked_json(value, "value"))

    async def delete(self, key: str) -> None:
        await call(self._host.delete, *self._where, checked_key(key, "key"))


class ExtensionState:
    def __init__(self, host: ExtensionHost, extension: str) -> None:
        self._host, self._extension = host, extension

    def run(self, run_id: str) -> StateScope:
        """Dropped when the Run ends."""
        return StateScope(self._host, self._extension, run_id)

    def agent(self, agent_id: str) -> StateScope:
        return StateScope(self._host, self._extension, agent_id)

    def global_(self) -> StateScope:
        return StateScope(self._host, self._extension, "global")
