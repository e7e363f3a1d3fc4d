"""Choosing models on the command line."""

import json

from rowan_temporal.cli.choices import ModelChoice
from rowan_temporal.testing import HttpError

DOWN = HttpError(503, {"error": {"message": "Down."}})


def test_it_falls_back_and_a_later_command_keeps_the_list(clustered, model):
    del clustered.env["ROWAN_MODEL"]
    model.add(DOWN, "one", DOWN, "two")
    assert clustered("run", "go", "-m", "local/a", "-m", "local/b").stdout == "one\n"
    assert clustered("run", "again", "--continue", ROWAN_BASE_URL="", ROWAN_RETRY_FOR="5").stdout == "two\n"
    assert [request.body["model"] for request in model.requests] == ["a", "b", "a", "b"]


def test_retry_for_ends_the_wait(clustered, model):
    model.add(HttpError(429, headers={"retry-after": "600"}))
    assert "429" in clustered("run", "go", "--retry-for", "0", code=1).stderr


def test_doctor_checks_each_model_and_a_servers_options_go_to_one_provider(clustered, model):
    keys = {"OPENAI_API_KEY": "canary-one", "MY_KEY": "canary-two"}
    done = clustered("doctor", "--json", "--api-key-env", "MY_KEY", ROWAN_MODEL="openai/gpt-4o, local/my model", **keys)
    hosted, local = [check["detail"] for check in json.loads(done.stdout) if check["check"] == "model"]
    assert "api.openai.com" in hosted and "OPENAI_API_KEY" in hosted
    assert f"local/my model at {model.url}" in local and "MY_KEY" in local


def test_a_choice_stored_with_one_model_is_read():
    stored = dict.fromkeys(["base_url", "protocol", "api_key_env", "context_window", "max_tokens", "thinking"])
    [choice] = ModelChoice(retry_for=0).or_else(ModelChoice(**stored, name="openai/a,b", timeout=9)).each()
    assert (choice.config().id, choice.config().timeout, choice.config().retry_for) == ("a,b", 9, 0)


def test_an_agent_that_did_not_load_is_refused_with_the_reason(scripted):
    scripted.write(".rowan/agents/pair.md", "---\nmodel: [openai/a, openai/b]\n---\nHelp.")
    said = scripted("run", "go", "-a", "pair", code=2).stderr
    assert "could not be loaded" in said and "pair.md:" in said and "model" in said and "There is no agent" not in said


def test_doctor_has_a_note_for_a_run_that_waits(clustered, model):
    model.add(HttpError(429, headers={"retry-after": "600"}))
    waiting = clustered.start("run", "go")
    assert any("Ctrl-C cancels the Run." in line for line in waiting.stderr)
    [check] = [check for check in clustered.json("doctor") if check["check"] == "runs"]
    assert check["status"] == "note" and "Waiting for the model" in check["detail"]
