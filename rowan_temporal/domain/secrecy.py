"""What counts as a secret. Models, MCP servers, stores and the worker's variables are all judged here.

A setting holds a credential if its name says so, or if its value has the shape of a generated key. A credential is
searched for in other text only if it is not ordinary: removing the key "password" from a file would damage the file,
and hide nothing.
"""

import functools
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote, unquote_plus

from .values import REDACTED

WITHHELD = "[withheld]"
"""What stands in place of a credential in a stored configuration."""
SHORTEST = 6
"""Anything shorter would be found in innocent text."""


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


# The words of a setting's name.
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CREDENTIAL = _any_of(
    r"keys? (api|access|auth|secret|private|master|app|license|subscription)key \w*token \w*secret \w*passw(or)?d "
    "pass passphrase passcode pwd pin pat creds? credentials? o?auth authorization authentication bearer jwt cookie "
    "sig signature"
)
_VARIANT = _any_of(r"\w prod production dev staging test live old new primary secondary base data value")
_NOT_A_SECRET_KIND = _any_of(
    "cache idempotency partition primary foreign sort routing project space issue object public publishable site "
    "page eos bos pad stop"
)
_DESCRIPTION = _any_of(
    "id ids name file path dir folder url uri env type version title org organization project tenant account user "
    "workspace database model deployment sha hash digest commit revision fingerprint"
)

# The values that people give when no real key is needed.
_FILLER = (
    "sk my api key token secret pass word passwd admin root user test dev demo default foo bar abc qwerty is here "
    "123(?:45?6?7?8?9?0?)? 0 1"
)
_DISCLAIMER = (
    "no not none null needed required used unused empty dummy fake mock placeholder example sample your change "
    "replace me any thing local host lm studio ollama vllm llama cpp postgres x redacted withheld"
)
_STOCK_WORD = _any_of(f"{_FILLER} {_DISCLAIMER}")
_DISCLAIMING_WORD = _any_of(_DISCLAIMER)
_STOCK_WORDS_JOINED = re.compile(f"(?:{_STOCK_WORD.pattern})+")
_ONE_WORD = re.compile(r"(?!.*[^aeiouy]{5})(?!.+(secret|password|token|key))[a-z]{1,15}")
_PATH = re.compile(r"(~|\.{0,2})/.*|[A-Za-z]:\\.*|[\w./-]+\.(pem|key|crt|p12|pfx|json|ya?ml|toml|txt|env)")

_KEY_PREFIX = re.compile(r"(sk-|[sr]k_(live|test)_|gsk_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AIza|eyJ)\S{12,}")
_CERTAIN_NAME = re.compile(r"secret|passw|api_?key|(access|auth|private)_?(key|token)", re.IGNORECASE)
# Such as user_sessions, reports/2026/q1.csv, USDC-ERC20 or a wallet's address.
_IDENTIFIER = re.compile(
    r"[a-z]+([_.:][a-z]+)+|([a-z0-9_.-]+/)+[a-z0-9_.-]*|[A-Z0-9]{1,8}([-_][A-Z0-9]{1,8})*|0x\w{40}"
)
_URL = re.compile(r"[a-z][a-z0-9+.:-]{0,30}://", re.IGNORECASE)
_LOGIN = re.compile(r"://([^\s/:@]*):([^\s/]+)@([^\s/?#]*)(?:/([^\s?#]*))?")
_PAIR = re.compile(r"(?<![\w.-])([\w.-]+)=([^\s&;#]+)")
_SCHEME_AND_TOKEN = re.compile(r"(?:Bearer|Basic|Token|Api-?Key|Key|Bot) +(\S+)", re.IGNORECASE)
_INNER_BEARER = re.compile(r"\bBearer +([\w.~+/=-]+)")


def names_a_credential(name: str) -> bool:
    """True of `API_KEY`, `x-auth-token` and `--password`; false of `KEY_FILE`, `GIT_AUTHOR_NAME` and `cache_key`."""
    if name == "PWD":  # The shell's current folder.
        return False
    words = _words(name)
    while words and _VARIANT.fullmatch(words[-1]):
        words.pop()
    if not words or _DESCRIPTION.fullmatch(words[-1]):
        return False
    if len(words) > 1 and _NOT_A_SECRET_KIND.fullmatch(words[-2]) and words[-1] in ("key", "token"):
        return False
    return bool(_CREDENTIAL.fullmatch(words[-1])) or "apikey" in "".join(words)


def looks_generated(value: str) -> bool:
    """Whether a value has the shape of a key. A UUID, a commit's hash and a SHA-256 digest do not."""
    if _KEY_PREFIX.fullmatch(value):
        return True
    if not re.fullmatch(r"[\w.+/=-]+", value) or _is_path(value):
        return False
    if re.fullmatch(r"[0-9a-f]{32,}", value):
        return len(value) not in (40, 64)
    runs = re.findall(r"[A-Za-z0-9+/]{24,}", value)
    return any(run.count("/") < 3 and all(re.search(kind, run) for kind in ("[a-z]", "[A-Z]", "[0-9]")) for run in runs)


def is_ordinary(value: str) -> bool:
    """Whether innocent text may well hold this value: a plain word, a stock phrase such as "not-needed", or a path."""
    is_one_word = value in (value.lower(), value.upper(), value.capitalize()) and _ONE_WORD.fullmatch(value.lower())
    return len(value) < 4 or bool(is_one_word) or _is_stock_phrase(value) or _is_path(value)


@functools.lru_cache(1024)
def secrets_in(name: str, value: str) -> frozenset[str]:
    """The parts of one setting, such as a header or a variable, that must be removed from other text."""
    value = value.strip()
    found = set(_INNER_BEARER.findall(value))
    if with_scheme := _SCHEME_AND_TOKEN.fullmatch(value):
        if names_a_credential(name) or value.lower().startswith(("bearer ", "basic ")):
            found.add(with_scheme[1])
    elif not _URL.match(value) and _holds_a_credential(name, value):
        found.add(value)
    for user, password, host, database in _LOGIN.findall(value):
        if password in (user, database) or _is_stock_phrase(password):
            continue
        # A weak password is removed only where it stands in its own URL.
        found |= {f"{user}:{password}@{host}"} if is_ordinary(password) else {password, unquote(password)}
    for inner_name, inner in _PAIR.findall(value):  # A query, a cookie or a connection string.
        if _is_secret_parameter(inner_name, inner):
            found |= {inner, unquote(inner), unquote_plus(inner), quote(unquote(inner), safe="")}
    return frozenset(secret for secret in found if not is_ordinary(secret))


@functools.lru_cache(1024)
def secrets_in_variable(name: str, value: str) -> frozenset[str]:
    """For a variable that nobody has called a key. Applications keep ids, addresses and names in variables too."""
    is_certain = _KEY_PREFIX.fullmatch(value.strip()) or _CERTAIN_NAME.search(name)
    is_likely = names_a_credential(name) and not _IDENTIFIER.fullmatch(value.strip())
    return secrets_in(name if is_certain or is_likely else "id", value)


def searchable(secrets: Iterable[str]) -> list[str]:
    """The secrets that are long enough to be removed from any text, longest first."""
    long_enough = {secret for secret in secrets if len(secret) >= (8 if secret.isdigit() else SHORTEST)}
    return sorted(long_enough, key=lambda secret: (-len(secret), secret))


def redact_error(text: str, secrets: Iterable[str]) -> str:
    """For the words of a server that was given these secrets. Short ones go too, where they stand alone."""
    secrets = set(secrets)
    for secret in searchable(secrets):
        text = text.replace(secret, REDACTED)
    for secret in secrets:
        text = re.sub(rf"(?<![\w.]){re.escape(secret)}(?!\w)", REDACTED, text)
    return text


def withhold_from_url(url: str) -> str:
    """The URL with a marker in place of each credential in its query, however weak. The rest keeps its spelling."""

    def public(parameter: str) -> str:
        name, equals, value = parameter.partition("=")
        if not equals:
            return WITHHELD if looks_generated(name) else name
        return f"{name}={WITHHELD}" if value and _is_secret_parameter(name, value) else parameter

    address, mark, query = url.partition("?")
    return address + mark + "&".join(map(public, query.split("&")))


def secrets_in_json(value: Any, name: str = "") -> set[str]:
    """The secrets in the fields of a request's body."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in secrets_in_json(item, _field_name(name, key))}
    if isinstance(value, list | tuple):
        return {found for item in value for found in secrets_in_json(item, name)}
    return set(secrets_in(name, value)) if isinstance(value, str) else set()


def withhold_from_json(value: Any, name: str = "") -> Any:
    """A request's body with a marker in place of each string that holds a secret."""
    if isinstance(value, dict):
        return {key: withhold_from_json(item, _field_name(name, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(withhold_from_json(item, name) for item in value)
    return WITHHELD if isinstance(value, str) and secrets_in(name, value) else value


def _field_name(parent: str, key: Any) -> str:
    # In JSON a bare "key" is usually that of a filter or a map, so its parent decides.
    return parent if key == "key" else str(key)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _NAME_WORD.findall(name)]


def _holds_a_credential(name: str, value: str) -> bool:
    if names_a_credential(name):
        return True
    words = _words(name)
    says_otherwise = words and (_DESCRIPTION.fullmatch(words[-1]) or any(map(_NOT_A_SECRET_KIND.fullmatch, words)))
    return bool(_KEY_PREFIX.fullmatch(value)) if says_otherwise else looks_generated(value)


def _is_secret_parameter(name: str, value: str) -> bool:
    if name == "code":  # Azure Functions' name for a key.
        return len(value) >= 16
    return _holds_a_credential(unquote(name), unquote(value))


def _is_stock_phrase(value: str) -> bool:
    words = re.findall(r"[^\W_]+", value.lower())
    if len(value) > 64 or not all(map(_STOCK_WORDS_JOINED.fullmatch, words)):
        return False
    # "api-key" is in any text, and "sk-no-key-required" says what it is. "my-secret-token" may be meant.
    return len(words) <= 2 or any(_DISCLAIMING_WORD.fullmatch(word) or len(set(word)) == 1 for word in words)


def _is_path(value: str) -> bool:
    # One base64 key in 64 starts with a slash. It has far more capitals than a path.
    is_base64 = re.fullmatch(r"[A-Za-z0-9+/=]{24,}", value) and sum(map(str.isupper, value)) > len(value) / 6
    return bool(_PATH.fullmatch(value)) and not is_base64
