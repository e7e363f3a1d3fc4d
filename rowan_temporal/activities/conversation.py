"""What a model is shown of an Agent's messages. A worker keeps it between steps, and can rebuild it from the store."""

from dataclasses import dataclass, field

from ..domain.change import Change
from ..domain.lru import Lru
from ..domain.messages import ImagePart, Message, TextPart, ToolCallPart, ToolResultPart, Withheld
from ..domain.runs import RunRecord
from ..domain.values import as_text
from ..providers import Turn
from ..store.records import Records
from ..tools import cut
from .withholding import without

CHARS_PER_TOKEN = 4
IMAGE_TOKENS = 1500
CACHE_BYTES = 256 << 20


class Shown(Turn):
    """A message as the model sees it, with an estimate of its size."""

    __slots__ = ("tokens", "was_cut")

    def __init__(self, message: Message) -> None:
        parts, chars, images, self.was_cut = list(message.content), 16, 0, False
        if message.context:
            parts.append(TextPart(text=f"\n\n{message.context}"))
        for index, part in enumerate(parts):
            if isinstance(part, ToolResultPart):
                text = as_text(part.content)
                shorter = cut(text, part.tool_call_id)
                parts[index] = part.model_copy(update={"content": shorter or text})
                chars, images, self.was_cut = chars + len(shorter or text), images + len(part.images), bool(shorter)
            elif isinstance(part, ImagePart):
                images += 1
            else:
                chars += len(as_text(part.args)) + 40 if isinstance(part, ToolCallPart) else len(part.text)
        super().__init__(message.model_copy(update={"content": parts}))
        self.tokens = chars // CHARS_PER_TOKEN + images * IMAGE_TOKENS


@dataclass
class Thread:
    """The messages of one branch, after its latest summary."""

    upto: int
    """It is complete up to this `seq`."""
    summary: Shown | None = None
    turns: list[Shown] = field(default_factory=list)
    tokens: int = 0
    has_cut: bool = False
    withheld: dict[int, Withheld] = field(default_factory=dict)
    """What its notes withhold. A branch's may name messages of the main conversation."""
    refused_images: dict[str, dict[int, Withheld]] = field(default_factory=dict)
    """What its notes withhold from one model only, by that model's origin."""

    def add(self, message: Message) -> None:
        if message.withholds and message.origin:
            self.refused_images.setdefault(message.origin, {}).update(message.withholds)
            return
        if message.withholds:
            self._withhold(message.withholds)
            return
        turn = Shown(message)
        if message.kind == "summary":
            self.summary = turn
            self.turns = [kept for kept in self.turns if kept.message.seq > message.covers]
            self.tokens = sum(kept.tokens for kept in self.turns)
        else:
            self.turns.insert(self._place(message), turn)
        self.tokens += turn.tokens
        self.has_cut |= turn.was_cut

    def _withhold(self, withheld: dict[int, Withheld]) -> None:
        self.withheld |= withheld
        self.turns = without(self.turns, withheld)
        self.summary = without([self.summary], withheld)[0] if self.summary else None
        self.tokens = sum(turn.tokens for turn in (*self.turns, self.summary) if turn)

    def _place(self, message: Message) -> int:
        """Calls that ran together finish in any order. The model sees their results in the order that it asked."""
        end = start = len(self.turns)
        while message.role == "tool" and start and self.turns[start - 1].message.role == "tool":
            start -= 1
        if start in (end, 0):
            return end
        order = {call.id: index for index, call in enumerate(self.turns[start - 1].message.tool_calls)}

        def rank(result: Message) -> int:
            return order.get(getattr(result.content[0], "tool_call_id", ""), 0)

        return start + sum(rank(turn.message) < rank(message) for turn in self.turns[start:])


@dataclass(frozen=True)
class View:
    turns: list[Shown]
    tokens: int
    has_cut: bool
    refused_images: dict[str, dict[int, Withheld]]

    def reported_size(self) -> int:
        """The server's own count for the latest reply, plus an estimate for what came after. Zero if there is none."""
        first, after = self.turns[0].message if self.turns else None, 0
        summarised = first.seq if first and first.kind == "summary" else 0
        for turn in reversed(self.turns):
            message = turn.message
            if message.role == "assistant":
                total = message.usage and message.seq > summarised and message.usage.total_tokens
                return total + after if total else 0
            after += turn.tokens
        return 0


class Conversations:
    def __init__(self, records: Records) -> None:
        self._messages = records.messages
        self._agents: Lru[str, dict[str, Thread]] = Lru(CACHE_BYTES)
        records.runs.on_commit.append(self._committed)

    def start_empty(self, agent_id: str) -> None:
        self._keep(agent_id, {"": Thread(upto=0)})

    async def view(self, run: RunRecord, branch: str, *, isolated: bool) -> View:
        """A branch reads the main conversation, which stands still meanwhile, and then its own messages."""
        threads = [] if isolated else [await self._thread(run, "")]
        threads += [await self._thread(run, branch)] if branch else []
        turns: list[Shown] = []
        refused_images: dict[str, dict[int, Withheld]] = {}
        for thread in threads:
            for origin, refused in thread.refused_images.items():
                refused_images.setdefault(origin, {}).update(refused)
            turns = without(turns, thread.withheld)
            if thread.summary:
                later = (
                    t for t in turns if t.message.kind != "summary" and t.message.seq > thread.summary.message.covers
                )
                turns = [thread.summary, *later]
            turns += thread.turns
        tokens = threads[0].tokens if len(threads) == 1 else sum(turn.tokens for turn in turns)
        return View(turns, tokens, any(thread.has_cut for thread in threads), refused_images)

    async def _thread(self, run: RunRecord, branch: str) -> Thread:
        name = f"{run.id} {branch}" if branch else ""
        threads = self._agents.get(run.agent_id) or {}
        thread = threads.get(name) or Thread(run.first_seq if branch else await self._messages.covered(run.agent_id))
        if thread.upto < run.seq:
            for message in await self._messages.of(run.agent_id, branch, thread.upto, run.seq):
                if message.seq > thread.upto:  # A commit may have added it meanwhile.
                    thread.add(message)
                    thread.upto = message.seq
            thread.upto = max(thread.upto, run.seq)
        self._keep(run.agent_id, {**threads, name: thread})
        return thread

    def _committed(self, change: Change) -> None:
        run = change.run
        threads = self._agents.get(run.agent_id)
        if run.state == "input_required":  # It may be months.
            self._agents.drop(run.agent_id)
        elif threads and (change.messages or change.finishes):
            for message in change.messages:
                for name, thread in threads.items():
                    if thread.upto == message.seq - 1:
                        thread.upto = message.seq
                        if name.partition(" ")[2] == message.branch:
                            thread.add(message)
            live = ("", *(f"{run.id} {branch}" for branch in run.instructions))
            self._keep(run.agent_id, {name: thread for name, thread in threads.items() if name in live})

    def _keep(self, agent_id: str, threads: dict[str, Thread]) -> None:
        # A turn is held as a message and as wire bytes.
        size = sum(thread.tokens * CHARS_PER_TOKEN * 3 + len(thread.turns) * 3000 for thread in threads.values())
        self._agents.put(agent_id, threads, size + 50_000)
