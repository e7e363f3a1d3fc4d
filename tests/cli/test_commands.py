import json
import shutil
import signal
import subprocess
import threading

import httpx

from rowan_temporal.testing import Call, Drop, Pause, Stream
from tests.cli.shell import Shell, run_id

TOOLS = '''
from rowan_temporal import ToolContext, tool

@tool(read_only=True)
async def quantity(ctx: ToolContext) -> int:
    """Ask how many."""
    asked = ctx.interaction.request(prompt="How many?", schema={"type": "integer"})
    if asked.id not in ctx.interaction.answers():
        await ctx.interaction.suspend()
    return ctx.interaction.answers()[asked.id] + 1

@tool
def ship() -> None:
    """Ship the order."""
    raise ConnectionError("no reply")
'''


def test_every_command_does_its_job_on_each_store(stored, model):
    rowan, embedded = stored, "TEMPORAL_ADDRESS" not in stored.env
    rowan("init")
    rowan.write(".rowan/tools/shop.py", TOOLS)
    model.add([Call("write", path="a.txt", content="one\n"), Call("bash", command="touch b.txt")])
    waiting = rowan("run", "Fill the order", "--trust", code=3)
    run = run_id(waiting.stderr)
    assert waiting.stdout == ""
    assert "+one" in waiting.stderr and "command: touch b.txt" in waiting.stderr
    assert "commit-message" in model.requests[0].system and "route" in model.requests[0].tools

    ui = rowan.start("ui", run[4:10])
    url = ui.stdout.readline().strip()
    assert url.endswith(f"/namespaces/default/workflows/{run}")
    if embedded:
        assert httpx.get(url.replace("/namespaces", "/api/v1/namespaces"), trust_env=False).status_code == 200
    else:
        assert url.startswith("http://127.0.0.1:8080/namespaces")

    (listed,) = rowan.json("runs", "--state", "input_required")
    assert (listed["id"], listed["state"]) == (run, "input_required")
    second = listed["interactions"][1]["id"]
    assert f"rowan deny {run} --id {second}" in waiting.stderr
    rowan("deny", run, "--id", second, "--reason", "not that", code=3)

    model.add(Call("quantity"), Call("ship"))
    rowan("approve", run[:10], code=3 if embedded else 0)
    assert (rowan.folder / "a.txt").exists() == embedded
    worker, watch = rowan.start("worker"), rowan.start("watch", run)
    assert any("rowan answer" in line for line in watch.stderr)
    assert any("Serving" in line for line in worker.stderr)
    assert (rowan.folder / "a.txt").read_text() == "one\n" and not (rowan.folder / "b.txt").exists()
    rowan("answer", run, "41")
    assert any(f"rowan approve {run}" in line for line in watch.stderr)
    rowan("approve", run)
    assert f"rowan resolve {run} --happened" in watch.stderr.read() and watch.wait() == 1
    assert "not that" in model.requests[-1].results[1] and model.requests[-1].last == "42"

    rowan("resolve", run, "--happened", "--note", "It left the depot.")
    shown = rowan("show", run).stdout
    story = ["Fill the order", "Allow write?", "no (not that)", "✓ write a.txt", "(indeterminate)", "left the depot"]
    assert [shown.index(part) for part in story] == sorted(shown.index(part) for part in story)
    assert "rowan resolve" not in shown

    model.add(Call("bash", command="true"))
    chat = rowan("chat", "--continue", "--no-worker", input="And now?\n", code=3)
    assert "It left the depot." in model.requests[-1].text
    assert rowan.json("cancel", run_id(chat.stderr), "--reason", "enough")["reason"] == "enough"

    checks = {check["check"]: check for check in rowan.json("doctor")}
    assert {check["status"] for check in checks.values()} == {"ok"}
    assert (checks["workers"]["detail"], checks["phases"]["detail"]) == ("1 up", "review")
    for process in (worker, ui) if embedded else (worker,):
        process.send_signal(signal.SIGTERM)
    assert (worker.wait(), ui.wait()) == (0, 0)


def test_a_pipe_gets_the_models_text_once_and_without_escapes(clustered, model):
    hostile = "[bold]a[/bold]\x1b]0;title\x07\x9b2J\u202e"
    clustered.write("notes.txt", hostile)
    model.add(Stream("Half a ", Pause(0.2), Drop()), ["Looking.", Call("read", path="notes.txt")], hostile)
    done = clustered("run", input="From a pipe")
    spelled = r"[bold]a[/bold]\x1b]0;title\x07\x9b2J\u202e"
    assert done.stdout == f"Looking.\n{spelled}\n"
    assert spelled in done.stderr and "tokens in" in done.stderr and "\x1b" not in done.stderr
    assert model.requests[0].last == "From a pipe"
    assert (clustered.folder / ".rowan/.gitignore").read_text() == "rowan.db*\n"


def test_two_folders_share_a_store_and_keep_their_own_resources(clustered, model, tmp_path):
    first, second = clustered, Shell(tmp_path / "other", clustered.env)
    clustered.env |= {"ROWAN_STORE": str(tmp_path / "shared.db"), "ROWAN_MODEL": "openai/gpt-4o"}
    first.write(".rowan/phases/left/PHASE.md", "Look left.")
    first.write(".rowan/phases/right/PHASE.md", "Look right.")
    second.write(".rowan/skills/tea/SKILL.md", "---\ndescription: Brew.\n---\nBoil.")
    fan_out = Call("route", decision=[{"phase": "left"}, {"phase": "right"}])
    model.add([Call("write", path=name, content="") for name in "ab"], "Other.", fan_out, "Side.", "Side.", "Joined.")

    run = run_id(first("run", "go", "--max-tokens", "77", "--thinking", "low", code=3).stderr)
    assert (model.requests[0].body["max_output_tokens"], model.requests[0].body["reasoning"]["effort"]) == (77, "low")
    assert "$" in second("run", "go").stderr
    assert "Brew." in model.requests[1].system and "route" not in model.requests[1].tools
    first("approve", run, "--all")
    assert first("resume", run).stdout.splitlines() == ["Side.", "Side.", "Joined."]
    assert first.json("show", run)["events"][-1]["outcome"]["message"] == "Joined."
    assert (first.folder / "b").exists() and not (second.folder / "b").exists()


def test_a_closed_pipe_ends_the_command_quietly(clustered, model):
    model.add("Nobody reads this.")
    process = clustered.start("run", "go")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


def test_a_killed_run_is_blocked_without_its_key_and_resumes_with_it(clustered, model):
    asked = threading.Event()
    model.add(lambda _: asked.set() or Pause(60), "Finished.")
    clustered.env["DEMO_KEY"] = "canary-key-value"
    process = clustered.start("run", "go", "--api-key-env", "DEMO_KEY")
    assert asked.wait(60)
    process.kill()
    run = clustered("runs").stdout.split("\t")[0]
    blocked = clustered("resume", run, code=5, DEMO_KEY="")
    assert "DEMO_KEY" in blocked.stderr and f"rowan resume {run}" in blocked.stderr
    assert clustered.json("resume", run)["outcome"]["message"] == "Finished."
    events = [json.loads(line) for line in clustered("watch", run, "--json").stdout.splitlines()]
    assert events[-1]["to_state"] == "completed"


def test_a_mistake_names_its_fix_and_writes_nothing(rowan):
    assert "ROWAN_MODEL" in rowan("run", "hi", code=2).stderr
    assert "OPENAI_API_KEY" in rowan("run", "hi", "--model", "openai/gpt-4o", code=2).stderr
    assert "--store" in rowan("show", "abc", code=2).stderr
    down = rowan("doctor", code=1, TEMPORAL_ADDRESS="127.0.0.1:1", ROWAN_MODEL="local/smol").stdout
    assert "TEMPORAL_ADDRESS" in down and "--base-url" in down
    assert rowan.json("runs") == []
    assert not list(rowan.folder.iterdir())


def test_help_imports_nothing_heavy(rowan):
    done = rowan("--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "approve" in done.stdout and "typer" in imported
    assert not imported & {"temporalio", "sqlalchemy", "pydantic", "openai", "rich"}


def test_the_demo_pays_once_though_its_worker_is_killed_and_leaves_nothing(rowan, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    elsewhere = {"TEMPORAL_ADDRESS": "127.0.0.1:1", "ROWAN_STORE": "mine.db"}
    (temporary.parent / "bwrap").symlink_to(shutil.which("false"))  # No sandbox can start.
    done = rowan("demo", TMPDIR=str(temporary), PATH=f"{temporary.parent}:{rowan.env['PATH']}", **elsewhere)
    assert "is refunded" in done.stdout
    for words in ("SCRIPTED", "approves for itself", "SIGKILL", "Found in the ledger", "has 1 refund", "--model"):
        assert words in done.stderr
    assert not [*temporary.iterdir(), *rowan.folder.iterdir()]
    assert str(temporary) not in subprocess.check_output(["ps", "axww"], text=True)
