"""Servers' errors, in their own words, and what each is taken to mean."""

import json
import socket

from hypothesis import given, settings
from hypothesis import strategies as st

from rowan_temporal.providers.waits import requested_wait
from rowan_temporal.testing import Drop, HttpError, Stream
from tests.providers.helpers import CHAT, MESSAGES, RESPONSES, sse


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def in_stream(protocol, message, **fields):
    body = error(message, **fields)
    events = {CHAT: body, RESPONSES: {"type": "response.failed", "response": body}, MESSAGES: {"type": "error", **body}}
    return sse(events[protocol])


async def assert_kind(client, protocol, kind, answers):
    failures = []
    for status, said in answers:
        failures.append(await client.fail(protocol, HttpError(status, error(said) if isinstance(said, str) else said)))
        assert failures[-1].kind == kind, said
    return failures


async def test_a_wait_in_the_body_is_read(client, protocol):
    retry_info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "13s"}
    for body, seconds in [
        ([error("You exceeded your current quota.", details=[retry_info])], 13),
        (error("Provider returned error", metadata={"raw": json.dumps(retry_info)}), 13),
        (error("Provider returned error", metadata={"retry_after_seconds": 9}), 9),
        (error("Rate limit is exceeded. Try again in 17 seconds."), 17),
        (error("Limit 6000, Used 5000, Requested 2000. Please try again in 1m23.5s. Need more?"), 83.5),
        (error("Please try again in 250ms."), 0.25),
        (error("Please retry after 2 minutes."), 120),
        ({"retry_after": 4.5}, 4.5),
        (error("The limit is 30 requests in 60 seconds."), None),
    ]:
        failure = await client.fail(protocol, HttpError(429, body))
        assert (failure.kind, failure.retry_after) == ("transient", seconds), body


async def test_a_rate_limit_inside_a_stream_is_waited_for(client, protocol):
    step = in_stream(protocol, "Try again in 17 seconds.", code="rate_limit_exceeded", type="invalid_request_error")
    failure = await client.fail(protocol, step)
    assert (failure.kind, failure.retry_after) == ("transient", 17)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["try again in ", 'retryDelay": "', "1", "9" * 400, ".", " ", "s", "m", "ms", "h"])))
def test_any_body_gives_a_finite_wait_or_none(pieces):
    seconds = requested_wait({}, "".join(pieces))
    assert seconds is None or 0 <= seconds < float("inf")


async def test_only_a_request_larger_than_the_whole_rate_limit_is_an_overflow(client, protocol):
    never = "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 45000."
    later = "Rate limit reached for gpt-4o on tokens per min (TPM): Limit 30000, Used 29000, Requested 4000."
    await assert_kind(client, protocol, "overflow", [(429, never), (413, never)])
    await assert_kind(client, protocol, "transient", [(429, later), (429, "Too many input images per minute.")])
    assert (await client.fail(protocol, in_stream(protocol, never, code="rate_limit_exceeded"))).kind == "overflow"


async def test_too_large_a_max_tokens_names_the_setting(client, protocol):
    window = "This model's maximum context length is 8192 tokens"
    wordings = [
        f"'max_tokens' or 'max_completion_tokens' is too large: 32000. {window} and your request has 20 input tokens.",
        f"max_tokens is too large: 32000. {window}.",
        f"{window}. However, you requested 10020 tokens (20 in the messages, 10000 in the completion).",
        f"{window}. However, you requested about 9100 tokens (100 of text input, 9000 in the output).",
        "max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens",
        "input length and `max_tokens` exceed context limit: 20 + 300000 > 200000",
        "`max_tokens` must be less than or equal to `8192`",
        "`inputs` tokens + `max_new_tokens` must be <= 8193. Given: 20 `inputs` tokens and 9000 `max_new_tokens`",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
    ]
    failures = await assert_kind(client, protocol, "config", [(400, said) for said in wordings])
    assert all("model.max_tokens" in str(failure) for failure in failures)
    # Here the conversation takes most of the window, so a summary helps.
    long = f"'max_tokens' is too large: 1000. {window} and your request has 7500 input tokens."
    await assert_kind(client, protocol, "overflow", [(400, long)])


async def test_a_refused_tool_call_carries_the_servers_words(client, protocol):
    fields = {"code": "tool_use_failed", "failed_generation": "<function=read canary-key prompt is too long"}
    message = "Failed to call a function. Please adjust your prompt."
    for step in (HttpError(400, error(message, **fields)), in_stream(protocol, message, **fields)):
        failure = await client.fail(protocol, step, api_key="canary-key")
        assert failure.kind == "bad_call" and message in failure.said and "<function=read [redacted]" in failure.said
    await assert_kind(client, protocol, "bad_call", [(500, "error parsing tool call: raw='{', err=unexpected end")])


async def test_a_filter_is_known_and_gives_its_reason(client, protocol):
    answers = [
        (400, error("The prompt triggered Azure OpenAI's content management policy.", code="content_filter")),
        (400, error("Invalid prompt: your prompt was flagged.", code="invalid_prompt")),
        (400, error("Output blocked by content filtering policy")),
        (400, error("Content Exists Risk")),
        (403, error('This model requires moderation. Your input was flagged for "violence".')),
        (403, error("Content violates usage guidelines.")),
    ]
    for (_, body), failure in zip(answers, await assert_kind(client, protocol, "filtered", answers), strict=True):
        assert body["error"]["message"] in str(failure)


async def test_a_refused_image_is_never_a_wrong_setting_or_an_outage(client, protocol):
    answers = [
        (404, "No endpoints found that support image input"),
        (500, "image input is not supported - hint: you may need to provide the mmproj"),
        (400, "Invalid model input: this is not a multimodal model"),
        (400, "Invalid content type. image_url is only supported by certain models."),
        (403, "Your plan has no access to vision."),
        (413, "image exceeds 5 MB maximum"),
        (400, "messages[1].content must be a string"),
    ]
    await assert_kind(client, protocol, "rejected", answers)
    missing = HttpError(404, error("The model `acme/vision` does not exist"))
    assert (await client.fail(protocol, missing, id="acme/vision")).kind == "config"


async def test_a_gateways_page_gives_no_clues(client):
    page = '<html><link type="image/png" href="/f.png">Content policy. Invalid API key. Prompt is too long.</html>'
    for status, kind in {500: "transient", 502: "transient", 400: "rejected", 403: "config", 413: "overflow"}.items():
        for body in (page, error("Provider returned error", metadata={"raw": page})):
            failure = await client.fail(CHAT, HttpError(status, body))
            assert (failure.kind, failure.status) == (kind, status)


async def test_a_gateways_status_is_an_outage_unless_its_json_says_overflow(client):
    answers = [(502, "The image service is down."), (520, "content_filter failed"), (502, "Model not found")]
    await assert_kind(client, CHAT, "transient", [*answers, (504, "Time exceeded with context deadline")])
    await assert_kind(client, CHAT, "overflow", [(502, "prompt is too long"), (503, "prompt is too long")])
    assert (await client.fail(CHAT, HttpError(502, "prompt is too long"))).kind == "transient"


async def test_a_templates_refusal_is_not_an_outage(client, protocol):
    await assert_kind(client, protocol, "rejected", [(500, "Jinja Exception: Conversation roles must alternate")])


async def test_an_error_says_whether_any_response_came(client, protocol):
    assert (await client.fail(protocol, HttpError(503))).responded
    assert (await client.fail(protocol, Stream(Drop()))).responded
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert not (await client.fail(protocol, base_url=url)).responded
        silent.listen()
        assert not (await client.fail(protocol, base_url=url, timeout=0.05)).responded
