"""The commands and their options. Imports are inside each command, so that `--help` is quick."""

from typing import Annotated

from typer import Argument, Option, Typer

from . import options as o
from .process import execute

app = Typer(
    help="Durable LLM agents, on Temporal. Start with `rowan demo`, or `rowan init` and `rowan run`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


@app.command()
def init() -> None:
    """Write a .rowan/ with an agent, a skill and a phase."""
    from .scaffold import init

    execute(init())


@app.command()
def run(
    prompt: Annotated[str, Argument(metavar="[PROMPT]", help="Default, or with -: standard input.")] = "-",
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    protocol: o.Protocol = None,
    api_key_env: o.ApiKeyEnv = None,
    context_window: o.ContextWindow = None,
    max_tokens: o.MaxTokens = None,
    thinking: o.Thinking = None,
    timeout: o.Timeout = None,
    retry_for: o.RetryFor = None,
    agent: o.Agent = None,
    yes: o.Yes = False,
    on_indeterminate: o.OnIndeterminate = None,
    allow_network: o.AllowNetwork = False,
    allow_read: o.AllowRead = None,
    allow_write: o.AllowWrite = None,
    allow_env: o.AllowEnv = None,
    no_sandbox: o.NoSandbox = False,
    latest: o.Latest = False,
    resume: o.Resume = None,
    worker: o.Worker = True,
    json: o.Json = False,
    store: o.Store = None,
    source: o.Source = None,
    trust: o.Trust = False,
) -> None:
    """Start one Run, and follow it."""
    from .choices import Choices, ModelChoice, SandboxChoice
    from .conversation import run
    from .workspace import Workspace

    wanted = ModelChoice.of(
        model, base_url, protocol, api_key_env, context_window, max_tokens, thinking, timeout, retry_for
    )
    sandbox = SandboxChoice(no_sandbox, allow_network, allow_read or [], allow_write or [], allow_env or [])
    choices = Choices(wanted, sandbox, agent, yes, on_indeterminate, latest, resume, worker)
    execute(run(Workspace(store, source, trust), choices, prompt, json=json))


@app.command()
def chat(
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    protocol: o.Protocol = None,
    api_key_env: o.ApiKeyEnv = None,
    context_window: o.ContextWindow = None,
    max_tokens: o.MaxTokens = None,
    thinking: o.Thinking = None,
    timeout: o.Timeout = None,
    retry_for: o.RetryFor = None,
    agent: o.Agent = None,
    yes: o.Yes = False,
    on_indeterminate: o.OnIndeterminate = None,
    allow_network: o.AllowNetwork = False,
    allow_read: o.AllowRead = None,
    allow_write: o.AllowWrite = None,
    allow_env: o.AllowEnv = None,
    no_sandbox: o.NoSandbox = False,
    latest: o.Latest = False,
    resume: o.Resume = None,
    worker: o.Worker = True,
    store: o.Store = None,
    source: o.Source = None,
    trust: o.Trust = False,
) -> None:
    """Hold a conversation that can be resumed."""
    from .choices import Choices, ModelChoice, SandboxChoice
    from .conversation import chat
    from .workspace import Workspace

    wanted = ModelChoice.of(
        model, base_url, protocol, api_key_env, context_window, max_tokens, thinking, timeout, retry_for
    )
    sandbox = SandboxChoice(no_sandbox, allow_network, allow_read or [], allow_write or [], allow_env or [])
    choices = Choices(wanted, sandbox, agent, yes, on_indeterminate, latest, resume, worker)
    execute(chat(Workspace(store, source, trust), choices))


@app.command()
def runs(
    state: Annotated[list[str] | None, Option(help="Only in this state, such as input_required. Repeatable.")] = None,
    unresolved: Annotated[bool, Option("--unresolved", help="Only with a call whose effect is unknown.")] = False,
    limit: Annotated[int, Option("--limit", "-n", min=1, help="How many to list.")] = 50,
    json: o.Json = False,
    store: o.Store = None,
) -> None:
    """List Runs, newest first."""
    from .listing import runs
    from .workspace import Workspace

    execute(runs(Workspace(store), state, limit, unresolved=unresolved, json=json))


@app.command()
def show(
    run_id: o.RunId,
    full: Annotated[bool, Option("--full", help="Show tool results whole.")] = False,
    json: o.Json = False,
    store: o.Store = None,
) -> None:
    """Print a Run's transcript and timeline."""
    from .timeline import show
    from .workspace import Workspace

    execute(show(Workspace(store), run_id, full=full, json=json))


@app.command()
def watch(run_id: o.RunId, json: o.Json = False, store: o.Store = None) -> None:
    """Follow a Run live, to its end."""
    from .watching import watch
    from .workspace import Workspace

    execute(watch(Workspace(store), run_id, json=json))


@app.command()
def approve(
    run_id: o.RunId,
    question: o.Question = None,
    every: o.Every = False,
    json: o.Json = False,
    store: o.Store = None,
    source: o.Source = None,
    trust: o.Trust = False,
) -> None:
    """Allow what a waiting Run asks to do."""
    from .answering import respond
    from .questions import approval
    from .workspace import Workspace

    execute(respond(Workspace(store, source, trust), run_id, approval, question, every=every, json=json))


@app.command()
def deny(
    run_id: o.RunId,
    reason: o.Reason = None,
    question: o.Question = None,
    every: o.Every = False,
    json: o.Json = False,
    store: o.Store = None,
    source: o.Source = None,
    trust: o.Trust = False,
) -> None:
    """Refuse what a waiting Run asks, and tell it why."""
    from .answering import respond
    from .questions import denial
    from .workspace import Workspace

    workspace = Workspace(store, source, trust)
    execute(respond(workspace, run_id, lambda asked: denial(asked, reason), question, every=every, json=json))


@app.command()
def answer(
    run_id: o.RunId,
    value: Annotated[str, Argument(metavar="VALUE", help="Text, or JSON if the question's schema wants that.")],
    question: o.Question = None,
    json: o.Json = False,
    store: o.Store = None,
    source: o.Source = None,
    trust: o.Trust = False,
) -> None:
    """Answer a waiting Run's question."""
    from .answering import respond
    from .questions import typed
    from .workspace import Workspace

    workspace = Workspace(store, source, trust)
    execute(respond(workspace, run_id, lambda asked: typed(asked, value), question, every=False, json=json))


@app.command()
def resume(
    run_id: o.RunId, json: o.Json = False, store: o.Store = None, source: o.Source = None, trust: o.Trust = False
) -> None:
    """Execute an unfinished Run here, to its next boundary."""
    from .answering import resume
    from .workspace import Workspace

    execute(resume(Workspace(store, source, trust), run_id, json=json))


@app.command()
def cancel(run_id: o.RunId, reason: o.Reason = None, json: o.Json = False, store: o.Store = None) -> None:
    """End a Run, with or without a worker."""
    from .settling import cancel
    from .workspace import Workspace

    execute(cancel(Workspace(store), run_id, reason, json=json))


@app.command()
def resolve(
    run_id: o.RunId,
    happened: Annotated[bool, Option("--happened/--failed", help="Whether the call took effect.")],
    note: Annotated[str, Option(metavar="TEXT", help="What you found. The model reads it.")] = "",
    call: Annotated[str | None, Option(metavar="ID", help="Which call, when several are unresolved.")] = None,
    json: o.Json = False,
    store: o.Store = None,
    source: o.Source = None,
    trust: o.Trust = False,
) -> None:
    """Record what came of an indeterminate tool call."""
    from .settling import resolve
    from .workspace import Workspace

    execute(resolve(Workspace(store, source, trust), run_id, call, happened=happened, note=note, json=json))


@app.command()
def worker(
    no_sandbox: o.NoSandbox = False, store: o.Store = None, source: o.Source = None, trust: o.Trust = False
) -> None:
    """Execute Runs with this folder's .rowan/, until stopped."""
    from .serving import worker
    from .workspace import Workspace

    execute(worker(Workspace(store, source, trust), no_sandbox=no_sandbox), service=True)


@app.command()
def ui(
    run_id: Annotated[str | None, Argument(metavar="[RUN]", help="Default: the list of workflows.")] = None,
    browser: Annotated[bool, Option(help="Open the address, when run from a terminal.")] = True,
    store: o.Store = None,
) -> None:
    """Open the Temporal UI, at a Run."""
    from .serving import ui
    from .workspace import Workspace

    execute(ui(Workspace(store), run_id, browser=browser))


@app.command()
def doctor(
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    protocol: o.Protocol = None,
    api_key_env: o.ApiKeyEnv = None,
    context_window: o.ContextWindow = None,
    max_tokens: o.MaxTokens = None,
    thinking: o.Thinking = None,
    timeout: o.Timeout = None,
    live: Annotated[bool, Option("--live", help="Also make a few small calls to the model, which may cost.")] = False,
    json: o.Json = False,
    store: o.Store = None,
) -> None:
    """Check the server, store, workers, sandbox, files and keys."""
    from .choices import ModelChoice
    from .doctor import doctor
    from .workspace import Workspace

    wanted = ModelChoice.of(model, base_url, protocol, api_key_env, context_window, max_tokens, thinking, timeout)
    execute(doctor(Workspace(store), wanted, live=live, json=json))


@app.command()
def demo() -> None:
    """See a worker killed inside a refund, and one refund paid."""
    from .demo import demo

    execute(demo())
