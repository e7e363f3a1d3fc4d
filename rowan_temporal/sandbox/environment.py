"""The one interface through which the core tools reach files and run commands."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, TypeVar

from ..domain.calls import ToolError
from ..domain.errors import InvalidArgument
from . import files, hints
from .bubblewrap import HOW_TO_DO_WITHOUT, find_bubblewrap, is_turned_off
from .guard import guarding, placeholder
from .mounts import GIT_FOLDER, Mounts
from .paths import follow
from .policy import rule_by_name, rules_for
from .processes import Process, Sandboxed, Unsandboxed
from .rules import OUTSIDE, STORE, Access, Grant, Rules
from .scratch import Scratch
from .variables import variables

T = TypeVar("T")
MAX_PATH_CHARS = 4096

# Files share a fixed set of locks, so none has to be made or freed.
_FILE_LOCKS = [threading.Lock() for _ in range(64)]


@dataclass
class Command:
    """A command that has started."""

    process: Process
    explain: Callable[[str, bool], str] = lambda output, failed: ""
    """Given the output and whether the command failed, it says what the sandbox had to do with that."""
    notes: list[str] = field(default_factory=list)
    """What was undone after it. They are complete once its `async with` has ended."""


@dataclass(frozen=True)
class Environment:
    """The files and commands of one tool call. A refusal is a `ToolError`, and any other failure an `OSError`."""

    grant: Grant
    has_sandbox: bool = True
    """False if the Agent's configuration chose none."""
    may_leave_sandbox: bool = False
    """Whether a person has approved that this call runs outside the sandbox."""
    scratch: Scratch | None = None
    """Without it, the private /tmp and home last for just one command."""
    run_id: str = ""

    @contextlib.contextmanager
    def read(self, path: str) -> Iterator[BinaryIO | list[str]]:
        """An open file, or the names in a folder, where that of a folder ends with a slash."""
        with self._rules() as rules:
            place = _judge(rules, path, Access.READ)
            if rules.is_folder(place):
                found = files.entries(rules.on_host(place))
                shown = (name for name in found if rules.rule_for(os.path.join(place, name)) is not STORE)
                yield sorted(name + "/" * found[name] for name in shown)
            else:
                with files.open_regular(rules.on_host(place)) as file:
                    yield file

    def write(self, path: str, content: bytes | Callable[[BinaryIO], bytes]) -> list[str]:
        """Replace a file with these bytes, or with what a function makes of it. It returns notes for the model."""
        notes: list[str] = []
        with self._rules() as rules:
            place = _judge(rules, path, Access.WRITE)
            real = rules.on_host(place)
            if real != place:
                notes.append("It is in the sandbox's private folders, which end with this Run.")
            with guarding(self.grant, rules, None, notes), _FILE_LOCKS[hash(real.casefold()) % len(_FILE_LOCKS)]:
                if callable(content):
                    with files.open_regular(real) as file:
                        content = content(file)
                files.replace(real, content)
        return notes

    @contextlib.asynccontextmanager
    async def run(self, command: str, *, unsandboxed: bool = False) -> AsyncIterator[Command]:
        """Start a command. The caller waits for its process to end, or kills it, before it leaves the block."""
        root = self.grant.root
        if root is None:
            raise ToolError("This Agent has no workspace, so it cannot run commands.")
        if not os.path.isdir(root):
            raise ToolError(f"Cannot start the command: there is no folder {root}.")
        stack = contextlib.ExitStack()
        try:
            try:
                if program := await self._bubblewrap(unsandboxed):
                    started = await self._start_sandboxed(program, command, stack)
                else:
                    started = Command(Unsandboxed(command, root, variables(self.grant.settings.env), stack))
            except OSError as error:
                raise ToolError(f"Cannot start the command: {error}") from None
            yield started
        finally:
            await _to_completion(stack.close)

    def stays_in_root(self) -> bool:
        """Whether all that can be changed lies in the root, or is private."""
        rules = rules_for(self.grant, None)
        writable = [place for place, rule in rules.places.items() if rule.access is Access.WRITE]
        return writable == [rules.root] and not self.grant.settings.network

    def _wants_sandbox(self) -> bool:
        try:
            return not is_turned_off() and self.has_sandbox
        except InvalidArgument as error:
            raise ToolError(str(error)) from None

    async def _bubblewrap(self, unsandboxed: bool) -> str | None:
        """The program to run a command under. `None` takes somebody's explicit choice, and never just a failure."""
        if not self._wants_sandbox() or (unsandboxed and self.may_leave_sandbox):
            return None
        if unsandboxed:
            raise ToolError("The command did not run: leaving the sandbox needs a person's approval.")
        program, problem = await asyncio.to_thread(find_bubblewrap)
        if program is None and not self.may_leave_sandbox:
            raise ToolError(f"The command did not run, as no sandbox can start here: {problem}\n{HOW_TO_DO_WITHOUT}")
        return program

    async def _start_sandboxed(self, program: str, command: str, stack: contextlib.ExitStack) -> Command:
        notes: list[str] = []

        def prepare() -> tuple[Rules, Mounts]:
            scratch = self.scratch or stack.enter_context(contextlib.closing(Scratch()))
            private = stack.enter_context(scratch.using(self.run_id))
            stack.enter_context(placeholder(os.path.join(os.path.realpath(self.grant.root or "/"), ".rowan")))
            rules = rules_for(self.grant, private)
            stack.enter_context(guarding(self.grant, rules, private, notes))
            return rules, Mounts(rules, stack)

        rules, mounts = await _to_completion(prepare, then_cancel=True)
        network = self.grant.settings.network
        arguments = [*mounts.arguments, *["--share-net"] * network, "--chdir", rules.root or "/"]
        own = {"HOME": rules.home, "TMPDIR": "/tmp", "GIT_CONFIG_SYSTEM": f"{GIT_FOLDER}/config"}
        given = variables(self.grant.settings.env) | own

        def explain(output: str, failed: bool) -> str:
            return hints.explain(rules, command, output, failed=failed, network=network, given=given)

        return Command(Sandboxed(program, arguments, mounts.descriptors, command, given, stack), explain, notes)

    @contextlib.contextmanager
    def _rules(self) -> Iterator[Rules]:
        """The file tools share the private /tmp and home with the Run's commands, if those have them."""
        if self.scratch and self.grant.root and self._wants_sandbox() and find_bubblewrap().program:
            with self.scratch.using(self.run_id) as private:
                yield rules_for(self.grant, private)
        else:
            yield rules_for(self.grant, None)


def _judge(rules: Rules, path: str, needed: Access) -> str:
    """Where a path leads once its links are followed. Raises `ToolError` unless that place is allowed."""
    if not path or "\0" in path or len(path) > MAX_PATH_CHARS:
        raise ToolError(f"path must have 1 to {MAX_PATH_CHARS} characters, none of them NUL.")
    place = follow(os.path.join(rules.root or "/", path), rules.link_at).real
    rule = rule_by_name(rules, place) or rules.rule_for(place)
    if rule.access >= needed:
        return place
    if rule is not OUTSIDE:
        raise ToolError(f"{path} {rule.why}.")
    if rules.root is None:
        raise ToolError(f"{path} is out of reach. Only skills, by their full location, and results can be read.")
    raise ToolError(f"{path} {rule.why}. Use a path inside {rules.root}.")


async def _to_completion(work: Callable[[], T], *, then_cancel: bool = False) -> T:
    """Do blocking work in a thread, and wait for it even if cancelled, as it holds things that must be released."""
    done = asyncio.ensure_future(asyncio.to_thread(work))
    was_cancelled = False
    while not done.done():
        try:
            await asyncio.wait([done])
        except asyncio.CancelledError:
            was_cancelled = True
    if was_cancelled and then_cancel:
        raise ToolError("The call was cancelled before the command began.")
    return done.result()
