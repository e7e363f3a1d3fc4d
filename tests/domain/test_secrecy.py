"""What counts as a secret."""

import base64
import random
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowan_temporal.domain.secrecy import WITHHELD, redact_error, searchable, secrets_in, withhold_from_url

GENERATED = "q7Zp2LmX9vB4nR8tY1cK5wE3"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("api_key", "sk-canary-literal-key", None),
        ("api_key", "correct horse battery staple", None),
        ("api_key", "my-secret-token", None),
        ("api_key", "supersecret", None),
        ("PGPASSWORD", "hunter2", None),
        ("--accessToken", "canary-token", None),
        ("OPENAI_API_KEY_TEAM", "canary-key", None),
        ("GITHUB_TOKEN_2", "canary-token", None),
        ("Ocp-Apim-Subscription-Key", "0123456789abcdef0123456789abcdef", None),
        ("AWS_SECRET_ACCESS_KEY", "/JalrXUtnFEMI/K7MDENG/bPxRfiCYCANARYKEY1", None),
        ("X-Acme", GENERATED, None),
        ("Authorization", "Bearer canary-token", "canary-token"),
        ("Authorization", "Token canary-token", "canary-token"),
        ("HEADERS", '{"Authorization": "Bearer canary-token"}', "canary-token"),
        ("key", "postgresql://me:canary-store-password@db/app", "canary-store-password"),
        ("key", "postgresql://db/app?sslmode=require&password=canary-password", "canary-password"),
        ("DATABASE", "postgresql://me:sunshine@db/app", "me:sunshine@db"),
        ("DSN", "host=db user=me password=canary-password", "canary-password"),
        ("url", f"https://a.example/?api-version=2024-10-21&code={GENERATED}", GENERATED),
    ],
)
def test_a_secret_is_found(name, value, secret):
    assert searchable(secrets_in(name, value)) == [secret or value]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("api_key", key) for key in ("x", "EMPTY", "ollama", "not-needed", "lm-studio", "password", "changeme")),
        *(("api_key", key) for key in ("sk-no-key-required", "your-api-key-here", "dummy_key", "sk-xxxxxxxx")),
        *(("password", word) for word in ("12345678", "password123", "mysecretpassword", "Development")),
        ("Authorization", "Bearer not-needed"),
        ("accept", "application/json"),
        ("x-title", "My Support App"),
        ("HTTP-Referer", "https://support.example"),
        ("anthropic-beta", "token-efficient-tools-2025-02-19"),
        ("openai-organization", f"org-{GENERATED}"),
        ("x-tenant", "123e4567-e89b-12d3-a456-426614174000"),
        ("GIT_AUTHOR_NAME", "Ada Lovelace"),
        ("GIT_AUTHOR_EMAIL", "ada@example.com"),
        ("RELEASE", "9cabd11f" * 5),
        ("KEY_FILE", "secrets/signing"),
        ("SSH_KEY", "~/.ssh/id_ed25519"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "service-account.json"),
        ("PWD", "/home/Ada1/SomeVeryLongNameOfAProject"),
        ("AUTH_DOMAIN", "acme.auth.example"),
        ("AUTH_MODE", "client-credentials"),
        ("JIRA_PROJECT_KEY", "SUPPORT-2"),
        ("STRIPE_PUBLISHABLE_KEY", f"pk_live_{GENERATED}"),
        ("TOKENIZER", "cl100k_base"),
        ("MONKEY", "see-no-evil"),
        ("key", "postgresql://postgres:postgres@localhost/app"),
        ("key", "postgresql://shop_app:shop_app@localhost/shop"),
    ],
)
def test_an_ordinary_value_is_no_secret(name, value):
    assert not secrets_in(name, value)


def test_no_random_key_passes_for_ordinary():
    chance = random.Random(1)
    keys = [base64.b64encode(chance.randbytes(30)).decode() for _ in range(1000)]
    keys += [chance.randbytes(8).hex() for _ in range(1000)]
    keys += ["".join(chance.choices(string.ascii_letters + string.digits, k=12)) for _ in range(1000)]
    assert [key for key in keys if key not in secrets_in("api_key", key)] == []


def test_a_short_secret_leaves_an_error_only_where_it_stands_alone():
    assert redact_error("Pin 9713 is wrong (request 197130).", ["9713"]) == "Pin [redacted] is wrong (request 197130)."


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.sampled_from(["api-version=2024-10-21", "a=b%20c", "flag", "empty=", "", "code=en"]), max_size=4),
    st.sampled_from(["key", "api_key", "api-key", "apiKey", "access_token", "subscription-key", "sig"]),
    st.text(string.ascii_letters + string.digits + "%+/=._-", min_size=1),
    st.integers(0, 4),
)
def test_only_the_key_is_withheld_from_a_url(ordinary, name, key, position):
    def url(*extra):
        return "https://a.example/v1?" + "&".join([*ordinary[:position], *extra, *ordinary[position:]])

    assert withhold_from_url(url()) == url()
    assert withhold_from_url(url(f"{name}={key}")) == url(f"{name}={WITHHELD}")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(["", "key", "url", "X-", "é1"]), st.text("ab1Z:/@?&=#%[] \n-_.é", max_size=60))
def test_any_setting_can_be_judged(name, value):
    assert all(len(secret) >= 4 for secret in secrets_in(name, value))
