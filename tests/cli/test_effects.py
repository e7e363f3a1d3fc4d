"""Nothing has an effect, or has it again, without the person who runs the command."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rowan_temporal.hosting.binary import find_temporal
from rowan_temporal.testing import Call
from tests.cli.shell import COMMAND, Shell, run_id
from tests.support import until

ROOT = Path(__file__).parents[2]
MCP_SERVER = ROOT / "tests/tools/servers/plain.py"
TOOLS = '''
from rowan_temporal import tool

def note(line):
    with open("effects", "a") as effects:
        effects.write(f"{line}\\n")

@tool(read_only=True)
def find_ticket() -> str:
    """Look."""
    return "T-1"

@tool
def close_ticket() -> None:
    """Close it."""
    note("closed")

@tool
def refund(order: str, memo: str = "") -> str:
    """Pay it back."""
    note(order)
    if order.startswith("lost"):
        raise TimeoutError("no reply")
    return "Paid."
'''
OTHER_SOURCES = {
    ".rowan/tools/crm.py": f"""
from rowan_temporal import McpServer
crm = McpServer(command={sys.executable!r}, args=[{str(MCP_SERVER)!r}])
""",
    ".rowan/extensions/pager.py": """
def page_someone() -> None:
    "Page."
    open("paged", "w").close()

def setup(api):
    api.register_tool(page_someone)
""",
    ".rowan/phases/tidy/PHASE.md": "Tidy up.",
    ".rowan/phases/tidy/phase.py": "async def run(ctx):\n    await ctx.call_tool('close_ticket', {})",
    ".rowan/agents/tidy.md": "---\nphases: {entry_phase_id: tidy}\n---\nTidy.",
}
DELEGATION = {
    ".rowan/agents/boss.md": "---\nagents: [clerk]\n---\nDelegate.",
    ".rowan/agents/clerk.md": "---\ndescription: Refunds.\n---\nDo it.",
}


def shop(rowan, files=DELEGATION):
    for name, text in {".rowan/tools/shop.py": TOOLS, **files}.items():
        rowan.write(name, text)
    return rowan


def effects(rowan):
    path = rowan.folder / "effects"
    return path.read_text().split() if path.exists() else []


def printed_command(text, containing):
    """The arguments of the one command line, among those that the output offers, that has these words."""
    (line,) = [line for line in text.splitlines() if line.startswith("  rowan ") and containing in line]
    return shlex.split(line)[1:]


def test_every_tool_that_may_have_an_effect_is_asked_about(clustered, model):
    rowan = shop(clustered, OTHER_SOURCES)
    model.add(Call("find_ticket"), [Call("close_ticket"), Call("act"), Call("page_someone")], "Closed.")
    waiting = rowan.json("run", "Close it", "--trust", code=3)
    asked = [question["payload"]["tool_name"] for question in waiting["interactions"]]
    assert asked == ["close_ticket", "act", "page_someone"] and model.requests[1].last == "T-1"
    assert "Allow close_ticket?" in rowan("run", "go", "--agent", "tidy", code=3).stderr
    assert [path.name for path in rowan.folder.iterdir()] == [".rowan"]

    rowan("approve", waiting["id"], "--all")
    assert rowan("resume", waiting["id"]).stdout == "Closed.\n"
    assert sorted(path.name for path in rowan.folder.iterdir()) == [".rowan", "calls", "effects", "paged"]


def test_a_held_call_is_approved_only_by_someone_who_was_shown_the_earlier_one(scripted, model):
    rowan, memo = shop(scripted), "x" * 2500 + "the end of the memo"
    model.add(Call("clerk", task="Refund."), Call("refund", order="lost", memo=memo))
    failed = rowan("run", "Refund", "--agent", "boss", "--yes", "--trust", code=1).stderr
    assert "this call of refund" in failed

    model.add([Call("refund", order="again"), Call("bash", command="echo left >> effects", unsandboxed=True)])
    waiting = rowan("run", "Any news?", "--continue", "--yes", code=3).stderr
    assert "! An earlier call of refund may already have taken effect" in waiting and f"memo: {memo}\n" in waiting
    assert "! The model asks to run this command outside the sandbox" in waiting
    run = run_id(waiting.partition("input_required")[2])
    left_open = rowan("approve", run, "--all", code=3).stderr
    assert memo in left_open and effects(rowan) == ["lost"]

    rowan("deny", run, "--id", rowan.json("show", run)["interactions"][1]["id"], code=3)
    rowan("answer", run, "yes", code=3)
    asking = rowan.terminal("approve", run)
    asking.expect("the end of the memo")
    asking.answer("[y]es", "\x04")
    assert asking.wait() == 3 and effects(rowan) == ["lost"]

    model.add("Paid.")
    rowan(*printed_command(asking.output.decode(), "rowan approve"))
    assert effects(rowan) == ["lost", "again"]

    # The approval lifted the hold. The first call is still unresolved, in the sub-agent and so in its parent.
    listed = rowan("runs", "--unresolved").stdout.splitlines()
    assert len(listed) == 2 and all("unresolved call" in line for line in listed)
    assert "The effect of a call in run_" in rowan("doctor").stdout
    rowan(*printed_command(failed, "--happened"))
    assert rowan.json("runs", "--unresolved") == []


def test_a_run_that_asks_goes_on_with_what_a_person_found(scripted, model):
    rowan = shop(scripted)
    model.add(Call("clerk", task="Refund."), Call("refund", order="lost-1"), "Refunded.", "All done.")
    waiting = rowan("run", "go", "--agent", "boss", "--yes", "--trust", "--on-indeterminate", "ask", code=3).stderr
    assert "Did refund take effect?" in waiting and "order: lost-1" in waiting
    assert "rowan resolve" in rowan("approve", run_id(waiting), code=2).stderr
    assert rowan(*printed_command(waiting, "--happened")).stdout == "All done.\n"
    assert "took effect" in model.requests[2].last

    model.add(Call("refund", order="lost-2"), "It failed.")
    asking = rowan.terminal("run", "go", "--yes")
    asking.answer("[h]appened", "y\r")
    asking.expect("Answer h if")
    asking.answer("[h]appened", "f not in the ledger\r")
    assert asking.wait() == 0 and "not in the ledger" in model.requests[-1].last
    assert effects(rowan) == ["lost-1", "lost-2"]


def test_a_cancelled_run_lists_its_unresolved_call_and_a_new_conversation_mentions_it(clustered, model):
    rowan = shop(clustered)
    model.add(Call("refund", order="lost"), "Hello.")
    run = rowan.json("run", "go", "--yes", "--trust", "--on-indeterminate", "ask", code=3)["id"]
    cancelled = rowan("cancel", run).stderr
    assert "order: lost" in cancelled
    assert printed_command(rowan("show", run).stdout, "--failed") == printed_command(cancelled, "--failed")
    assert "rowan runs --unresolved" in rowan("run", "hi").stderr
    rowan("resolve", run, "--failed")
    assert "stands" in rowan("resolve", run, "--happened", code=2).stderr


@pytest.mark.parametrize("how", ["cp -r", "mv"])
def test_an_approval_acts_on_the_folder_where_it_is_given(scripted, model, tmp_path, how):
    original, other = scripted, Shell(tmp_path / "other", scripted.env)
    model.add(Call("bash", command="echo ran >> effects"), "Done.")
    run = run_id(original("run", "go", code=3).stderr)
    subprocess.run([*how.split(), original.folder, other.folder], check=True)
    other("approve", run)
    assert (effects(original), effects(other)) == ([], ["ran"])


def test_the_model_cannot_approve_for_the_person(scripted, model):
    rowan = scripted
    model.add(Call("write", path="effects", content="approved"))
    run = run_id(rowan("run", "Write it", code=3).stderr)
    shutil.copytree(ROOT / "rowan_temporal", rowan.folder / "lib/rowan_temporal")  # So that the sandbox has it.
    model.add(Call("bash", command=f"PYTHONPATH=lib {shlex.join([*COMMAND, 'approve', run])}"))
    model.add("Done.", "Done.")
    rowan("run", "Get that approved", "--yes")
    assert rowan.json("show", run)["state"] == "input_required" and effects(rowan) == []
    assert "store" in model.requests[2].last and "Exit code" in model.requests[2].last
    rowan("approve", run)
    assert effects(rowan) == ["approved"]


async def test_a_signal_answers_only_with_the_code_that_show_prints(scripted, model):
    rowan = scripted
    model.add(Call("write", path="effects", content="signalled"), "Written.")
    run = run_id(rowan("run", "go", code=3).stderr)
    worker = rowan.start("worker")
    assert any("Serving" in line for line in worker.stderr)
    shown = rowan("show", run).stdout
    yes, no = (json.loads(re.search(rf"^  {word}: (.*)", shown, re.MULTILINE)[1]) for word in ("yes", "no"))
    temporal, command = await find_temporal(), shlex.split(re.search("temporal (workflow signal .*)", shown)[1])

    def send(signal):
        subprocess.run([temporal, *command, json.dumps(signal)], check=True, capture_output=True)

    # Signals are heard in order and the first answer stands, so the reason tells which one counted.
    send({"interaction_id": yes["interaction_id"], "input": True, "reason": "no code"})
    send({**yes, "code": no["code"][::-1], "reason": "wrong code"})
    send({**yes, "reason": "the owner"})
    await until(lambda: effects(rowan))
    answers = [event for event in rowan.json("show", run)["events"] if event["kind"] == "interaction_resolved"]
    assert [answer["reason"] for answer in answers] == ["the owner"]
    worker.terminate()
    assert worker.wait() == 0


def test_after_a_crash_inside_a_tool_the_command_says_that_it_may_have_taken_effect(clustered, model):
    clustered.write(
        ".rowan/tools/pay.py", "import os\nfrom rowan_temporal import tool\npay = tool(name='pay')(lambda: os._exit(9))"
    )
    model.add(Call("pay"), "hello")
    clustered("run", "pay", "--yes", "--trust", code=9)
    (crashed,) = clustered.json("runs")
    said = [clustered("show", crashed["id"]).stdout, clustered("resolve", crashed["id"], "--failed", code=2).stderr]
    said.append(clustered("run", "hello").stderr)
    assert all("has begun pay" in text and f"rowan resume {crashed['id']}" in text for text in said)
