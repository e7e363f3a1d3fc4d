"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

RunId = Annotated[str, Argument(metavar="RUN", help="A Run's id, or a unique prefix of it.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Store = Annotated[
    str | None,
    Option(metavar="PATH|URL", help="A SQLite file or postgresql:// URL. Default: ROWAN_STORE, else .rowan/rowan.db."),
]
Source = Annotated[
    str | None, Option(envvar="ROWAN_SOURCE", metavar="ID", help="The source id to load this folder's .rowan/ under.")
]
Trust = Annotated[bool, Option("--trust", help="Trust the Python in this folder's .rowan/, as it is now.")]

Model = Annotated[
    list[str] | None,
    Option(
        "--model",
        "-m",
        metavar="PROVIDER/ID",
        help="Such as openai/gpt-4o. Repeat it to fall back on others. Default: ROWAN_MODEL, split at commas.",
    ),
]
BaseUrl = Annotated[
    str | None, Option(envvar="ROWAN_BASE_URL", metavar="URL", help="The model's server; with /v1, except Anthropic's.")
]
Protocol = Annotated[
    Literal["openai-responses", "openai-completions", "anthropic-messages"] | None,
    Option(envvar="ROWAN_PROTOCOL", help="Default: the provider's own, else openai-completions."),
]
ApiKeyEnv = Annotated[
    str | None, Option(envvar="ROWAN_API_KEY_ENV", metavar="NAME", help="The variable that holds the API key.")
]
ContextWindow = Annotated[
    int | None, Option(envvar="ROWAN_CONTEXT_WINDOW", metavar="TOKENS", help="The size of the model's window.")
]
MaxTokens = Annotated[int | None, Option(envvar="ROWAN_MAX_TOKENS", metavar="TOKENS", help="The longest reply.")]
Thinking = Annotated[
    str | None,
    Option(envvar="ROWAN_THINKING", metavar="LEVEL", help="off, low, medium or high, or a number of tokens."),
]
Timeout = Annotated[
    float | None, Option(envvar="ROWAN_TIMEOUT", metavar="SECONDS", help="How long the model may be silent.")
]
RetryFor = Annotated[
    float | None,
    Option(envvar="ROWAN_RETRY_FOR", metavar="SECONDS", help="How long to wait out an outage. Default: 3600."),
]

Agent = Annotated[
    str | None, Option("--agent", "-a", metavar="NAME", help="A definition in .rowan/agents/. Default: assistant.")
]
Yes = Annotated[
    bool, Option("--yes", "-y", help="Do not ask before tools that have effects. A question with a warning still asks.")
]
OnIndeterminate = Annotated[
    Literal["ask", "fail"] | None,
    Option(help="What a call with an unknown effect does to the Run. Default: ask in a terminal, else fail."),
]
Latest = Annotated[bool, Option("--continue", "-c", help="Go on with this folder's latest conversation.")]
Resume = Annotated[str | None, Option(metavar="RUN", help="Go on with the conversation of this Run.")]
Worker = Annotated[bool, Option(help="Execute in this process, or leave the Run to the store's workers.")]

NoSandbox = Annotated[bool, Option("--no-sandbox", help="Run commands with all your files and your network.")]
AllowNetwork = Annotated[bool, Option("--allow-network", help="Give the sandbox this machine's network.")]
AllowRead = Annotated[
    list[Path] | None, Option(metavar="PATH", exists=True, help="Let the sandbox read this too. Repeatable.")
]
AllowWrite = Annotated[
    list[Path] | None, Option(metavar="PATH", exists=True, help="Let the sandbox change this too. Repeatable.")
]
AllowEnv = Annotated[list[str] | None, Option(metavar="NAME", help="Give commands this variable. Repeatable.")]

Question = Annotated[
    str | None, Option("--id", metavar="ID", help="Which question, when several are open or it has a warning.")
]
Every = Annotated[bool, Option("--all", help="Every open question. It approves none that has a warning.")]
Reason = Annotated[str | None, Option(metavar="TEXT", help="Why. It is recorded with the Run.")]
