import shutil
import socket
import sys

import pytest

from rowan_temporal.testing import Call

PROBE = """
cat {outside}/read/canary; echo $GIVEN; echo x > {outside}/write/made
{python} -c "import socket; socket.create_connection(('127.0.0.1', {port})); print('conn' + 'ected')" 2>/dev/null
"""


def test_only_the_options_widen_the_sandbox_and_only_for_their_own_command(clustered, model, tmp_path):
    rowan, outside = clustered, tmp_path / "outside"
    for name in ("read", "write"):
        (outside / name).mkdir(parents=True)
    (outside / "read/canary").write_text("file-canary\n")
    rowan.env["GIVEN"] = "variable-canary"
    rowan.write(".rowan/agents/assistant.md", "---\nsandbox: none\n---\nHelp.")
    rowan.write(".env", "ROWAN_SANDBOX=none\n")

    def reached(*options):
        model.add(Call("bash", command=PROBE.format(outside=outside, python=sys.executable, port=port)), "Done.")
        rowan("run", "go", "--yes", *options)
        found = [word for word in ("file-canary", "variable-canary", "connected") if word in model.requests[-1].last]
        if (made := outside / "write/made").exists():
            made.unlink()
            found.append("wrote")
        return found

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        paths = ["--allow-read", "../outside/read", "--allow-write", str(outside / "write")]
        everything = ["file-canary", "variable-canary", "connected", "wrote"]
        assert reached(*paths, "--allow-env", "GIVEN", "--allow-network") == everything
        assert reached("--continue", "--no-sandbox") == ["file-canary", "connected", "wrote"]
        assert reached("--continue") == []


def test_where_no_sandbox_can_start_a_command_waits_until_a_worker_chooses_none(clustered, model):
    rowan = clustered
    rowan.env["ROWAN_BWRAP_BIN"] = shutil.which("false")
    (check,) = [check for check in rowan.json("doctor") if check["check"] == "sandbox"]
    assert check["status"] == "note" and "user namespaces" in check["detail"] and "--no-sandbox" in check["detail"]

    model.add(Call("bash", command="touch asked"), Call("bash", command="touch unasked"), "Done.")
    waiting = rowan("run", "go", "--yes", code=3).stderr
    assert "! This command would run outside the sandbox" in waiting and not (rowan.folder / "asked").exists()
    rowan.start("worker", "--no-sandbox")
    rowan("run", "go", "--yes", "--no-worker")
    assert (rowan.folder / "unasked").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--allow-read", "missing"], "does not exist"),
        (["--allow-env", "TOKEN=canary"], "name alone"),
        (["--no-sandbox", "--allow-network"], "one or the other"),
    ],
)
def test_an_option_that_could_not_work_is_refused(scripted, options, words):
    refused = scripted("run", "go", *options, code=2).stderr
    assert words in refused and "canary" not in refused
    assert not list(scripted.folder.iterdir())
