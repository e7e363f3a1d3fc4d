"""Extensions: loading them, the API that they are set up with, and calling their hooks."""

import copy
import inspect
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, get_args, overload

from ..domain.callables import call
from ..domain.calls import ToolResult
from ..domain.errors import ExtensionsFrozen, InvalidArgument, RowanError
from ..domain.hooks import Ask, Deny, HookEvent, HookName, ToolCallEvent
from ..domain.records import parse
from ..domain.resources import LoadResult, Phase, Skill
from ..domain.values import checked_key, jsonable
from ..providers import ProviderRow
from ..tools import Tool, as_tool
from .contents import Code, Contents, as_phase
from .files import Directory
from .modules import import_file
from .registry import Registry
from .state import ExtensionHost, ExtensionState

log = logging.getLogger("rowan_temporal")

Handler = Callable[[Any], Any]
H = TypeVar("H", bound=Handler)


@dataclass
class _Offer:
    """What the extensions of one source registered. None of it counts until all of them have loaded."""

    tools: list[Tool] = field(default_factory=list)
    phases: list[Phase] = field(default_factory=list)
    skills: list[Skill] = field(default_factory=list)
    providers: list[ProviderRow] = field(default_factory=list)
    hooks: list[tuple[str, Handler]] = field(default_factory=list)
    sealed: bool = False

    def open(self) -> "_Offer":
        if self.sealed:
            raise ExtensionsFrozen("An extension must register everything inside setup(api).")
        return self


class ExtensionApi:
    """The argument of an extension's `setup`."""

    def __init__(self, name: str, offer: _Offer, state: ExtensionState) -> None:
        self.name, self.state = name, state
        self._offer = offer

    def register_tool(self, tool: Any) -> None:
        self._offer.open().tools.append(as_tool(tool))

    def register_phase(self, phase: Phase | dict[str, Any]) -> None:
        self._offer.open().phases.append(as_phase(phase))

    def register_skill(self, skill: Skill | dict[str, Any]) -> None:
        self._offer.open().skills.append(parse(Skill, skill, "skill"))

    def register_provider(self, provider: ProviderRow | dict[str, Any] | str | None = None, **fields: Any) -> None:
        """Add a row to the table of providers: `name`, `base_url`, `protocol` and `api_key_env`."""
        row = {"name": provider, **fields} if isinstance(provider, str) else provider or fields
        self._offer.open().providers.append(parse(ProviderRow, row, "provider"))

    @overload
    def on(self, name: HookName) -> Callable[[H], H]: ...
    @overload
    def on(self, name: HookName, handler: H) -> H: ...
    def on(self, name: HookName, handler: Any = None) -> Any:
        """Register a hook. Without a handler, it is a decorator."""
        if name not in get_args(HookName):
            raise InvalidArgument(f"There is no hook {name!r}. Choose from: {', '.join(get_args(HookName))}.")
        if handler is None:
            return lambda function: self.on(name, function)
        self._offer.open().hooks.append((name, handler))
        return handler


class Extensions:
    def __init__(self, registry: Registry, host: ExtensionHost) -> None:
        self.host = host
        self.loaded: dict[str, list[str]] = {}
        self.providers: dict[str, ProviderRow] = {}
        self.hooks: dict[str, list[Handler]] = defaultdict(list)
        self.frozen = False
        self._registry = registry
        self._cleanups: list[Callable[[], Any]] = []
        self._failure: Exception | None = None

    def freeze(self) -> None:
        """Also raises a failure that `bootstrap` swallowed: the extension may be the policy that guards the tools."""
        self.frozen = True
        if self._failure:
            raise self._failure

    async def load(self, source_id: str, values: Iterable[Any] | None, directory: Directory | None) -> LoadResult:
        if self.frozen:
            raise ExtensionsFrozen("Extensions load only inside `bootstrap`, before any Run can start.")
        try:
            if checked_key(source_id, "source_id") in self.loaded:
                raise InvalidArgument(f"The extensions of {source_id!r} are loaded already. Use another source_id.")
            named = [*([] if directory is None else _files(directory)), *((_name(v), v) for v in values or ())]
            return await self._load(source_id, named)
        except Exception as error:
            self._failure = error
            raise

    async def _load(self, source_id: str, named: list[tuple[str, Any]]) -> LoadResult:
        offer, names = _Offer(), list[str]()
        for base, extension in named:
            name = base if base not in names else f"{base}-{len(names) + 1}"
            names.append(name)
            state = ExtensionState(self.host, f"{source_id}/{name}")
            await self._set_up(extension, ExtensionApi(name, offer, state))
        offer.sealed = True
        specs = [tool.spec for tool in offer.tools]
        await self._registry.install(
            "extensions",
            source_id,
            Contents(extensions=names, tools=specs, phases=offer.phases, skills=offer.skills),
            Code({tool.name: tool for tool in offer.tools}, {phase.name: phase for phase in offer.phases}),
        )
        self.loaded[source_id] = names
        self.providers |= {row.name: row for row in offer.providers}
        for hook, handler in offer.hooks:
            self.hooks[hook].append(handler)
        return LoadResult(registered=names, skipped=[])

    async def _set_up(self, extension: Any, api: ExtensionApi) -> None:
        try:
            module = import_file(extension) if isinstance(extension, Path) else extension
            setup = getattr(module, "setup", module)
            if not callable(setup):
                raise TypeError("it has no setup(api)")
            cleanup = setup(api)
            cleanup = await cleanup if inspect.isawaitable(cleanup) else cleanup
        except RowanError:
            raise
        except (Exception, SystemExit) as error:
            where = extension if isinstance(extension, Path) else api.name
            raise InvalidArgument(f"The extension {where} failed to load: {type(error).__name__}: {error}") from error
        # A one-line setup returns the handler that it registered.
        if callable(cleanup) and all(cleanup is not handler for _, handler in api._offer.hooks):
            self._cleanups.append(cleanup)

    async def tell(self, name: HookName, event: HookEvent) -> None:
        """Call hooks that only observe. One that raises is logged, and stops nothing."""
        for handler in self.hooks[name]:
            try:
                await call(handler, copy.deepcopy(event))
            except (Exception, SystemExit) as error:
                log.warning("A %s hook raised %s in Run %s.", name, type(error).__name__, event.run_id)

    async def review(self, event: ToolCallEvent) -> ToolResult:
        """Each hook may replace the result. One that raises withholds it, since it may be there to filter it."""
        result = event.result
        assert result
        for handler in self.hooks["after_tool_call"]:
            try:
                answer = await call(handler, copy.deepcopy(replace(event, result=result)))
            except (Exception, SystemExit) as error:
                text = f"The call ran. Its result is withheld: an after_tool_call hook raised {type(error).__name__}."
                answer = ToolResult(ok=result.ok, content=text)
            if isinstance(answer, ToolResult):
                result = answer.model_copy(update={"content": jsonable(answer.content)})
        return result

    async def judge(self, event: ToolCallEvent) -> Deny | Ask | None:
        verdicts: list[Deny | Ask] = []
        for handler in self.hooks["before_tool_call"]:
            try:
                verdict = await call(handler, copy.deepcopy(event))
            except (Exception, SystemExit) as error:
                verdict = Deny(f"a before_tool_call hook raised {type(error).__name__}: {error}")
            if verdict is not None:
                known = isinstance(verdict, Deny | Ask)
                verdicts.append(verdict if known else Deny("a before_tool_call hook must return None, Deny or Ask"))
        if denials := [str(verdict.reason) for verdict in verdicts if isinstance(verdict, Deny)]:
            return Deny("; ".join(denials))
        return Ask("\n".join(str(v.prompt) for v in verdicts if isinstance(v, Ask))) if verdicts else None

    async def close(self) -> None:
        while self._cleanups:
            try:
                await call(self._cleanups.pop())
            except Exception:
                log.exception("An extension's clean-up failed.")


def _name(extension: Any) -> str:
    """It keys the extension's state, so it must be the same in every process."""
    name = getattr(extension, "__name__", type(extension).__name__)
    if name == "setup" and not extension.__module__.startswith(("__", "rowan_file_")):
        name = extension.__module__
    return str(name).rpartition(".")[2]


def _files(directory: Directory) -> list[tuple[str, Path]]:
    folder = Path(directory).expanduser()
    if not folder.is_dir():
        raise InvalidArgument(f"There is no folder {folder} to load extensions from. Fix `directory`.")
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "_")))
    return [
        (entry.stem, entry if entry.suffix == ".py" else entry / "__init__.py")
        for entry in entries
        if entry.suffix == ".py" or (entry.is_dir() and any(entry.glob("*.py")))
    ]
