"""A Run's events as they happen: the model's text on stdout, and the rest on stderr."""

import sys
from typing import Self

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ..domain import events
from ..domain.calls import Progress, ToolCall
from ..domain.messages import Message
from .terminal import err, styled, write
from .wording import brief, call_ending, call_title


class Display:
    """Text streams only to a terminal. A pipe gets each message once it is committed, so a retry repeats nothing."""

    def __init__(self, *, text: bool = True, after: str | None = None) -> None:
        self.cursor = after
        self.approved: set[str | None] = set()
        """The calls whose arguments a person has been shown."""
        self._text, self._streams = text, text and sys.stdout.isatty()
        self._streaming: str | None = None
        self._streamed = 0
        self._line_open = self._thinking = False
        self._held: list[Message] = []
        """Of parallel branches: they wait for the message that is streaming."""
        self._spinner: Live | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pause()

    def show(self, event: events.Event) -> None:
        if isinstance(event, events.DurableEvent):
            self.cursor = event.cursor
        match event:
            case events.MessageDelta() | events.ThinkingDelta() if self._streams:
                self._stream(event)
            case events.MessageCommitted(message=message) if message.role == "assistant":
                self._held.insert(0 if message.id == self._streaming else len(self._held), message)
                if self._streaming in (None, message.id):
                    self._release()
            case events.MessageCommitted(message=Message(kind="summary")):
                self.note(styled("The conversation was compacted.", "dim"))
            case events.ModelRetry():
                self.note(styled(f"The model call failed; again in {event.delay:.1f} s: {event.error}", "yellow"))
                if event.message_id == self._streaming:
                    self._release()
            case events.ToolProgress():
                self._busy(f"{call_title(event.tool_call)}: {_progress(event.progress)}")
            case events.ToolStateChanged():
                self._call(event.tool_call)
            case events.PhaseEntered() if event.phase != "default":
                self.note(styled(f"▸ phase {event.phase}", "cyan"))
                self._busy("working")
            case events.RunStateChanged(to_state="running"):
                self._busy("working")
            case events.RunStateChanged(to_state="completed" | "failed" | "cancelled"):
                self._release()

    def note(self, text: Text) -> None:
        self.pause()
        err.print(text)

    def pause(self) -> None:
        """Leave the terminal at the start of a line, with nothing moving."""
        if self._spinner:
            self._spinner.stop()
            self._spinner = None
        if self._line_open:
            self._line_open = False
            print(file=sys.stderr if self._thinking else sys.stdout, flush=True)

    def _stream(self, delta: events.Delta) -> None:
        if self._streaming is None and delta.offset == 0:
            self._streaming = delta.message_id
        if delta.message_id != self._streaming:
            return
        if isinstance(delta, events.ThinkingDelta):
            self._put(delta.text, thinking=True)
        elif delta.offset == self._streamed:
            self._put(delta.text)
            self._streamed += len(delta.text)

    def _put(self, text: str, *, thinking: bool = False) -> None:
        if not text:
            return
        if self._spinner or thinking != self._thinking:
            self.pause()
        if thinking:
            err.print(styled(text, "dim italic"), end="")
        else:
            write(text)
        self._line_open, self._thinking = not text.endswith("\n"), thinking

    def _release(self) -> None:
        for message in self._held:
            if self._text:
                self._put(message.text[self._streamed if message.id == self._streaming else 0 :])
            self.pause()
        self._held, self._streaming, self._streamed = [], None, 0

    def _call(self, call: ToolCall) -> None:
        if call.state == "running":
            self._busy(call_title(call))
        elif call.result and not (call.name == "route" and call.result.ok):  # The next phase says it better.
            self.note(call_ending(call, seen=call.id in self.approved))
            self._busy("working")

    def _busy(self, what: str) -> None:
        if err.is_interactive and self._streaming is None:
            self.pause()
            spinner = Spinner("dots", styled(brief(what, max(err.width - 4, 10)), "dim"))
            self._spinner = Live(spinner, console=err, transient=True, redirect_stdout=False, redirect_stderr=False)
            self._spinner.start(refresh=True)


def _progress(progress: Progress) -> str:
    share = f"{progress.progress:g}/{progress.total:g} " if progress.total else ""
    return share + (progress.message or "").strip().rpartition("\n")[2]
