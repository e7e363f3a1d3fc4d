"""`rowan doctor --live`."""

import json
import os

import pytest

from rowan_temporal.testing import Call, HttpError, ScriptedModel, Thinking
from tests.providers.helpers import CHAT, MESSAGES, PROTOCOLS

URL = os.environ.get("ROWAN_TEST_MODEL_URL", "").rstrip("/")
LIVE = ["text", "tool", "thinking", "image", "typed", "window"]
HEALTHY = [
    "Hello.",
    Call("read", path="notes.txt"),
    "It says pineapple.",
    [Thinking("17 times 23."), "No."],
    "Yes.",
    "Red.",
    '{"city": "Paris", "in_europe": true}',
]
real_model = pytest.mark.skipif(not URL, reason="ROWAN_TEST_MODEL_URL does not name a model server.")


@pytest.fixture
def doctor(rowan, temporal_server):
    """Gives the live checks by name, each as its status and its detail."""

    def run(url, protocol, *options, code):
        base_url = url if protocol == MESSAGES else f"{url}/v1"
        model = ["--model", "local/smol", "--base-url", base_url, "--protocol", protocol]
        done = rowan(
            "doctor", "--live", "--json", *model, *options, TEMPORAL_ADDRESS=temporal_server.address, code=code
        )
        checks = {each["check"]: (each["status"], each["detail"]) for each in json.loads(done.stdout)}
        return {name: checks[name] for name in LIVE}

    return run


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_healthy_model_passes_every_check(doctor, protocol):
    with ScriptedModel(*HEALTHY, strict=True) as model:
        checks = doctor(model.url, protocol, code=0)
    assert {status for status, _ in checks.values()} == {"ok"}
    assert "structured output" in checks["typed"][1] and b"json_schema" in model.requests[-1].raw
    assert b"17 times 23." in model.requests[4].raw and model.requests[5].raw.count(b"iVBOR") == 1


def test_each_failure_comes_with_its_fix(doctor, model):
    refused = HttpError(400, {"error": {"message": "Not on this model."}})
    model.add("Hello.", "I have no tools.", refused, refused, refused, "Paris, of course.")
    checks = doctor(model.url, "openai-completions", code=1)
    assert [checks[name][0] for name in LIVE] == ["ok", "fail", "note", "note", "fail", "ok"]
    for name, fix in {"tool": "--jinja", "thinking": "--thinking", "image": "vision", "typed": "output_type"}.items():
        assert fix in checks[name][1]


def test_answers_are_read_as_a_run_reads_them(doctor, model):
    model.add(*HEALTHY[:-2], "Blurred.", f"Here it is:\n```json\n{HEALTHY[-1]}\n```")
    checks = doctor(model.url, CHAT, code=0)
    assert (checks["image"][0], checks["typed"][0]) == ("note", "ok")


def test_an_outage_is_reported_after_one_request(clustered, model):
    model.add(HttpError(429, {"error": {"message": "Slow down, canary-key.\x1b[2J"}}, {"retry-after": "600"}))
    done = clustered("doctor", "--live", "--api-key-env", "MY_KEY", MY_KEY="canary-key", code=1)
    assert "Slow down" in done.stdout and "later" in done.stdout and done.stdout.count("Not tried") == 5
    assert "canary" not in done.stdout and "\x1b[2J" not in done.stdout and len(model.requests) == 1


def test_it_fails_without_a_model(rowan, temporal_server):
    assert "--model" in rowan("doctor", "--live", TEMPORAL_ADDRESS=temporal_server.address, code=1).stdout


@pytest.mark.real_model
@real_model
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_real_model_is_checked(doctor, protocol):
    # This model writes JSON only when it is forced to, which llama.cpp does only on Chat Completions.
    typed, code = ("ok", 0) if protocol == CHAT else ("fail", 1)
    checks = doctor(URL, protocol, code=code)
    assert [checks[name][0] for name in LIVE] == ["ok", "ok", "note", "note", typed, "note"]
    assert "structured output" in checks["typed"][1] and "4,096" in checks["window"][1]
