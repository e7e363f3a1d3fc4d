"""The providers that a `provider/id` string can name. Each is a row of data, not an adapter.

`families.py` overrides a row's fields for particular models.
"""

from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Literal

from pydantic import Field

from ..domain.config import Protocol
from ..domain.records import Strict
from ..domain.secrecy import withhold_from_url


class ProviderRow(Strict):
    """Where a provider is, and how it differs. The defaults suit a server of which nothing is known."""

    name: str = Field(min_length=1)
    base_url: str | None = Field(default=None, pattern=r"^https?://[^/@\s]+(/\S*)?$")
    protocol: Protocol = "openai-completions"
    api_key_env: str | None = None
    key_required: bool = True
    """Whether `api_key_env`, if the row has one, must be set."""
    base_url_env: str | None = None
    """A variable that replaces `base_url`."""
    base_path: str = ""
    """Added to that variable's URL, unless it ends so already."""
    header_envs: dict[str, str] = Field(default_factory=dict)
    """Optional headers and their variables. Like the key, they go only to the provider's own URL."""
    priced: bool = True
    """False for servers that people run themselves, where a model's public prices and window do not apply."""
    window_source: Literal["models", "ollama"] | None = None
    """Where the server tells its context window: in its list of models, or through Ollama's own API."""
    signature: str | None = None
    """Text in a response's `server` header or `system_fingerprint` that shows this program behind any other name."""

    # What its requests may hold.
    cache_key: bool = False
    """Whether it accepts `prompt_cache_key`."""
    call_ids: Literal["any", "nine", "numbered"] = "any"
    """The tool call ids that it wants: any, nine letters and digits, or `functions.NAME:NUMBER`."""
    output_format: Literal["openai", "anthropic", "portable", "json_object", "none"] = "portable"
    """Whose rules its structured output has for a schema. `json_object` is JSON without a schema."""
    output_with_tools: bool = False
    """Whether its model can still call tools when it is asked for structured output."""
    thinking_off: Literal["disabled", "between_tools", "lowest", "unsaid"] = "disabled"
    """How `thinking: "off"` is sent. A model that always thinks gets the lowest effort."""

    # How its Responses differ.
    reasons: bool = True
    """False for models that refuse the fields about reasoning."""
    thinking_summary: bool = True

    # How its Messages differ.
    default_max_tokens: int = 8192
    """This protocol requires `max_tokens`, and refuses more than the model can write."""
    thinking_control: Literal["budget", "either", "effort"] = "budget"
    binds_thinking: bool = False
    """Whether it thinks by default, and refuses earlier thinking once what led to that has changed."""

    # How its Chat Completions differ.
    stream_usage: bool = True
    """Whether it accepts `stream_options`."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    thinking_field: Literal["reasoning_effort", "reasoning", "thinking"] = "reasoning_effort"
    foreign_call: dict[str, Any] = Field(default_factory=dict)
    """Fields that it demands on a tool call which another model made."""
    calling_message: dict[str, Any] = Field(default_factory=dict)
    """Defaults for fields that it demands on an assistant message with tool calls."""

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        yield from (dict(self) | {"base_url": self.base_url and withhold_from_url(self.base_url)}).items()


_ROWS = (
    ProviderRow(
        name="openai",
        base_url="https://api.openai.com/v1",
        protocol="openai-responses",
        api_key_env="OPENAI_API_KEY",
        base_url_env="OPENAI_BASE_URL",
        header_envs={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
        cache_key=True,
        output_format="openai",
        max_tokens_field="max_completion_tokens",
    ),
    ProviderRow(
        name="anthropic",
        base_url="https://api.anthropic.com",
        protocol="anthropic-messages",
        api_key_env="ANTHROPIC_API_KEY",
        base_url_env="ANTHROPIC_BASE_URL",
    ),
    ProviderRow(
        name="azure",
        protocol="openai-responses",
        api_key_env="AZURE_OPENAI_API_KEY",
        base_url_env="AZURE_OPENAI_ENDPOINT",
        base_path="/openai/v1",
        cache_key=True,
        output_format="openai",
        output_with_tools=True,  # A deployment's name need not tell its model.
        max_tokens_field="max_completion_tokens",
    ),
    ProviderRow(
        name="gemini",
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        api_key_env="GEMINI_API_KEY",
        foreign_call={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
    ),
    ProviderRow(
        name="openrouter",
        base_url="https://openrouter.ai/api/v1",
        api_key_env="OPENROUTER_API_KEY",
        cache_key=True,
        thinking_field="reasoning",
    ),
    ProviderRow(
        name="deepseek",
        base_url="https://api.deepseek.com/v1",
        api_key_env="DEEPSEEK_API_KEY",
        output_format="json_object",
        thinking_field="thinking",
        calling_message={"reasoning_content": ""},
    ),
    ProviderRow(
        name="groq",
        base_url="https://api.groq.com/openai/v1",
        api_key_env="GROQ_API_KEY",
        output_format="none",  # Its structured output cannot be streamed.
        max_tokens_field="max_completion_tokens",
    ),
    ProviderRow(
        name="mistral",
        base_url="https://api.mistral.ai/v1",
        api_key_env="MISTRAL_API_KEY",
        call_ids="nine",
        stream_usage=False,  # It refuses fields that it does not know, and reports usage unasked.
    ),
    ProviderRow(
        name="xai",
        base_url="https://api.x.ai/v1",
        api_key_env="XAI_API_KEY",
        max_tokens_field="max_completion_tokens",
    ),
    ProviderRow(
        name="together",
        base_url="https://api.together.xyz/v1",
        api_key_env="TOGETHER_API_KEY",
    ),
    ProviderRow(
        name="ollama",
        base_url="http://localhost:11434/v1",
        base_url_env="OLLAMA_BASE_URL",
        base_path="/v1",
        priced=False,
        window_source="ollama",
        signature="fp_ollama",
    ),
    ProviderRow(
        name="vllm",
        base_url="http://localhost:8000/v1",
        api_key_env="VLLM_API_KEY",
        key_required=False,
        base_url_env="VLLM_BASE_URL",
        base_path="/v1",
        priced=False,
        window_source="models",
    ),
    ProviderRow(
        name="llamacpp",
        base_url="http://localhost:8080/v1",
        api_key_env="LLAMA_API_KEY",
        key_required=False,
        base_url_env="LLAMACPP_BASE_URL",
        base_path="/v1",
        priced=False,
        window_source="models",
        signature="llama.cpp",
    ),
)

PROVIDERS: Mapping[str, ProviderRow] = MappingProxyType({row.name: row for row in _ROWS})

# The runtime never sends these, but the providers' own tools read credentials from them.
_OTHER_CREDENTIALS = (
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "AZURE_OPENAI_AD_TOKEN",
    "GOOGLE_API_KEY",
    "OLLAMA_API_KEY",
    "OPENAI_ADMIN_KEY",
    "OPENAI_CUSTOM_HEADERS",
)


def credential_variables(extra_rows: Iterable[ProviderRow] = ()) -> set[str]:
    """The names of the environment variables that may hold a model's credentials."""
    return {*_OTHER_CREDENTIALS, *(row.api_key_env for row in (*_ROWS, *extra_rows) if row.api_key_env)}
