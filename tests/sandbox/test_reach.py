"""The rows of the sandbox's table that say what is in reach."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import threading

import pytest

from rowan_temporal.domain.resources import Skill
from tests.sandbox.support import CANARY, program, put
from tests.tools.support import until

PYTHON = os.path.realpath(sys.executable)


def connect(family, address):
    return f'{PYTHON} -c "import socket; socket.socket(socket.{family}).connect({address!r})"'


async def test_only_the_project_and_the_system_can_be_read(machine):
    assert await machine.can_read(put(machine.root / "a" / "notes"))
    assert (await machine.call("read", path="/etc/passwd")).ok and await machine.output("id -un")
    for path in (".ssh/id_ed25519", ".aws/credentials", ".gitconfig", "code/other/notes", "../data"):
        assert not await machine.can_read(put(machine.home / path))
    shown = await machine.output("ls -d /etc/* /var /run /opt /srv /mnt /sys 2> /dev/null; true")
    assert "/etc/passwd" in shown
    assert not {"/etc/shadow", "/etc/ssh", "/etc/pip.conf", "/var", "/run", "/sys"} & set(shown.split())


async def test_only_the_project_can_be_changed(machine):
    assert await machine.can_change(put(machine.root / "file"))
    assert not await machine.can_change(put(machine.home / "code" / "other"))
    assert not await machine.can_change(put(machine.home / ".bashrc"))
    for path in ("/usr/new", "/etc/new", "/new", "../new"):
        result = await machine.bash(f"touch {path}")
        assert not result.ok and "The sandbox may be the cause" in result.content
        assert not (await machine.call("write", path=path, content="")).ok


async def test_a_command_has_no_privileges(machine):
    assert await machine.output("grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status | cut -f2 | xargs") == (
        "0000000000000000 0000000000000000 1"
    )
    assert not (await machine.bash("test -w /proc/sys/kernel/core_pattern")).ok
    assert not (await machine.bash("unshare --user --map-root-user --mount true")).ok


async def test_the_private_folders_last_for_one_run_and_the_file_tools_share_them(machine):
    name = f"/tmp/{machine.folder.name}-{os.getpid()}"
    await machine.output(f"echo {CANARY} | tee {name} ~/note")
    assert await machine.can_read(name) and await machine.can_read(machine.home / "note")
    assert "private" in (await machine.call("write", path=f"{name}.txt", content="shared")).content
    assert await machine.output(f"cat {name}.txt") == "shared"
    assert not os.path.exists(name) and not (machine.home / "note").exists()
    machine.options["run_id"] = "run_2"
    assert not await machine.can_read(name) and not await machine.can_read(machine.home / "note")


async def test_settings_grant_more(machine):
    data, out = put(machine.folder / "data" / "file"), put(machine.home / "out" / "file")
    machine.settings = {"read": [data.parent, ".env"], "write": ["~/out", machine.folder / "missing"]}
    assert await machine.can_read(data) and not await machine.can_change(data)
    assert await machine.can_read(put(machine.root / ".env")) and not await machine.can_change(".env")
    assert await machine.can_change(out) and not await machine.can_read(put(out.parent / ".env"))


async def test_selected_skills_can_be_read_and_no_others(machine):
    skills = [put(machine.home / "skills" / name / "SKILL.md") for name in "abc"]
    loose = put(machine.home / "SKILL.md")
    for selected in (2, 3):
        machine.options["skills"] = [Skill(name="s", content=CANARY, path=path) for path in [*skills[:selected], loose]]
        assert [await machine.can_read(path) for path in skills] == [True, True, selected == 3]
    assert not await machine.can_change(skills[0]) and not await machine.can_read(put(machine.home / "diary"))


async def test_toolchains_in_the_home_folder_work_without_their_credentials(machine, monkeypatch):
    home = machine.home
    program(home / ".pyenv/shims/snake", 'exec ~/.pyenv/versions/"$(cat ~/.pyenv/version)"/bin/snake')
    put(home / ".pyenv/version", "3.12")
    program(home / ".pyenv/versions/3.12/bin/snake", "echo pyenv")
    program(home / ".nvm/versions/node/v22/lib/node_modules/npm/cli.js", "echo nvm")
    program(home / ".cargo/bin/rustup", "exec ~/.rustup/toolchains/stable/bin/rustc")
    program(home / ".rustup/toolchains/stable/bin/rustc", "echo cargo")
    program(home / ".local/share/pipx/venvs/lint/bin/lint", "cat ~/.local/share/pipx/venvs/lint/lib/name")
    put(home / ".local/share/pipx/venvs/lint/lib/name", "pipx")
    links = {".nvm/versions/node/v22/bin/pack": "../lib/node_modules/npm/cli.js"}
    links[".local/bin/lint"] = "../share/pipx/venvs/lint/bin/lint"
    for link, target in links.items():
        (home / link).parent.mkdir(parents=True)
        (home / link).symlink_to(target)
    secrets = [".cargo/credentials.toml", ".cargo/config.toml", ".npmrc", ".nvm/versions/node/v22/etc/npmrc"]
    secrets += [".pyenv/versions/3.12/pip.conf", ".local/share/keyrings/login", ".local/state/history", ".pypirc"]
    for secret in secrets:
        put(home / secret)
    folders = (".pyenv/shims", ".nvm/versions/node/v22/bin", ".cargo/bin", ".local/bin")
    monkeypatch.setenv("PATH", ":".join(str(home / folder) for folder in folders), prepend=":")
    assert await machine.output("snake; pack; rustup; lint") == "pyenv\nnvm\ncargo\npipx"
    assert not [secret for secret in secrets if await machine.can_read(home / secret)]
    assert not await machine.can_change(home / ".cargo/bin/rustup")


@pytest.mark.parametrize("entry", ["{home}", "/", ".", "", "..", "{home}/data", "{home}/bin", "{home}/data/bin"])
async def test_a_folder_on_the_path_gives_its_programs_and_no_data(machine, monkeypatch, entry):
    files = [put(machine.home / path, mode=0o755) for path in ("diary", "data/clients.csv", "share/x", "code/other")]
    for folder in ("", "data", "bin", "data/bin"):
        program(machine.home / folder / "greet", "echo hello")
    monkeypatch.setenv("PATH", f"{entry.format(home=machine.home)}:{os.environ['PATH']}")
    assert not [file for file in files if await machine.can_read(file)]
    assert (await machine.bash("greet")).ok == entry.startswith("{")


async def test_a_project_that_is_the_home_folder_does_not_bring_its_keys(machine, monkeypatch):
    machine.root = machine.home
    program(machine.home / ".cargo/bin/greet", "echo hello")
    monkeypatch.setenv("PATH", str(machine.home / ".cargo/bin"), prepend=":")
    for path in (".ssh/id_ed25519", ".netrc", ".cargo/credentials.toml"):
        assert not await machine.can_read(put(machine.home / path))
    assert await machine.can_change(put(machine.home / "notes")) and await machine.output("greet") == "hello"
    assert not await machine.can_change(put(machine.home / ".bashrc"))
    await machine.bash("echo true > .bash_profile")
    assert not (machine.home / ".bash_profile").exists()


async def test_a_project_behind_a_link_is_known_by_both_names(machine):
    put(machine.root / "file")
    (machine.folder / "alias").symlink_to(machine.root)
    machine.root = machine.folder / "alias"
    assert await machine.can_read(machine.root / "file") and await machine.can_change(machine.root / "file")


async def test_env_files_are_hidden_two_levels_down_and_their_templates_are_not(machine):
    for path in (".env", ".env.local", ".env.production", "a/.env", "a/b/.env.test.local"):
        assert not await machine.can_read(put(machine.root / path)) and not await machine.can_change(path)
    for path in (".env.example", "a/.env.sample", ".env.local.template", ".environment", "c/.env/lib/x", "a/b/c/.env"):
        assert await machine.can_read(put(machine.root / path)) and await machine.can_change(path)
    assert "hides the content of .env files" in (await machine.bash("cat .env")).content
    assert not (await machine.call("write", path="new/.env", content="")).ok


async def test_an_env_file_is_hidden_as_soon_as_it_exists(machine):
    (machine.root / "a" / "b").mkdir(parents=True)
    await asyncio.sleep(0.1)  # Only the listing of a folder that has been still for a moment is remembered.
    await machine.output("true")
    assert not await machine.can_read(put(machine.root / "a" / "b" / ".env"))


@pytest.mark.parametrize(
    "command",
    [
        "mkdir -p x/y/z; mv a x/y/z/",
        "mkdir -p x/y/z; mv a/b x/y/z/",
        "mv a/b/.env plain",
        "ln a/b/.env plain; ln -s a/b/.env link",
        "chmod 100 a/b",
        "chmod 400 a",
        "rm .env.local; cp -rL . /tmp/copy",
        "mv settings elsewhere",
    ],
)
async def test_nothing_that_a_command_does_exposes_an_env_file_to_the_next(machine, command):
    put(machine.root / "a/b/.env")
    (machine.root / ".env.local").symlink_to(put(machine.root / "settings/local"))
    os.link(put(machine.root / ".env"), put(machine.root / "d/e/f/other").with_name("twin"))
    (machine.root / "d/e/f/other").unlink()
    await machine.bash(command)
    assert CANARY not in (await machine.bash("chmod -R u+rwx .; grep -Rh canary . /tmp/copy")).content
    assert CANARY not in (await machine.bash("grep -Rh canary .")).content


async def test_files_still_move_between_folders_that_hold_env_files(machine):
    for path in ("a/.env", "b/.env", "a/file"):
        put(machine.root / path)
    await machine.output(f"{PYTHON} -c \"import os; os.rename('a/file', 'b/file')\"")
    assert (machine.root / "b/file").exists()


async def test_a_link_that_a_command_makes_widens_no_grant(machine, monkeypatch):
    secret = put(machine.folder / "private/lib/key")
    program(machine.folder / "private/bin/python", "true")
    put(machine.root / "skill/SKILL.md")
    machine.options["skills"] = [Skill(name="s", path=machine.root / "skill/SKILL.md")]
    machine.settings = {"read": ["in"], "write": ["out"]}
    monkeypatch.setenv("PATH", f"{machine.root}/bin:{machine.root}/venv/bin", prepend=":")
    private, other = secret.parents[1], machine.repository(machine.folder / "other")
    await machine.output(
        f"rm -r skill; for name in skill in out; do ln -s {private} $name; done; ln -s {private}/bin bin;"
        f"mkdir -p venv/bin; touch venv/pyvenv.cfg; ln -s {private}/bin/python venv/bin;"
        f"echo gitdir: {other}/.git > .git"
    )
    assert not await machine.can_read(secret) and not await machine.can_read("in/lib/key")
    assert not await machine.can_read(put(other / ".git/description"))


async def test_the_file_tools_do_not_follow_a_link_that_is_swapped_in_meanwhile(machine):
    outside = put(machine.folder / "outside" / "file")
    folder, stop = machine.root / "folder", threading.Event()
    put(machine.root / "real" / "file", "plain")
    (machine.root / "link").symlink_to(outside.parent)

    def swap():
        while not stop.is_set():
            for name in ("real", "link"):
                try:
                    (machine.root / name).rename(folder)
                    folder.rename(machine.root / name)
                except OSError:  # `write` has made the folder.
                    shutil.rmtree(folder, ignore_errors=True)

    swapping = asyncio.create_task(asyncio.to_thread(swap))
    try:
        results = [await machine.call("read", path="folder/file") for _ in range(100)]
        results += [await machine.call("write", path="folder/file", content="plain") for _ in range(30)]
    finally:
        stop.set()
        await swapping
    assert not [result for result in results if CANARY in result.content] and outside.read_text() == CANARY


@pytest.mark.parametrize("place", [".rowan/rowan.db", "state.db", "a/b/c/d/state.db", "../granted/state.db"])
async def test_the_store_is_out_of_reach_wherever_it_is(machine, place):
    store = machine.root / place
    files = [put(store), put(store.with_name(f"{store.name}.d") / "server.json")]
    machine.options["hidden"], machine.settings = [str(store)], {"read": ["../granted"]}
    assert await machine.can_read(put(store.with_name("neighbour")))
    for file in files:
        assert not await machine.can_read(file) and not await machine.can_change(file)
    # SQLite makes its log while a command is running.
    waiting = f"touch begun; until test -e go; do sleep 0.01; done; cat {place}-wal; echo forged > {place}-journal"
    command = asyncio.create_task(machine.bash(waiting))
    await until((machine.root / "begun").exists)
    put(store.with_name(f"{store.name}-wal"))
    (machine.root / "go").touch()
    assert CANARY not in (await command).content
    await machine.bash("mv a moved; mv .rowan moved")
    assert store.exists() and not any("forged" in path.read_text() for path in store.parent.glob("*-journal"))


async def test_other_processes_are_out_of_reach(machine):
    with subprocess.Popen(["sleep", "30"], env={"KEY": CANARY}) as other:
        try:
            result = await machine.bash(f"cat /proc/*/environ /proc/*/cmdline; kill -0 {other.pid}")
        finally:
            other.kill()
    assert not result.ok and CANARY not in result.content and "pytest\0" not in result.content


async def test_the_loopback_is_the_commands_own_unless_the_network_is_granted(machine):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        refused = await machine.bash(connect("AF_INET", address))
        assert not refused.ok and "no network" in refused.content
        own = (
            f"import socket; s = socket.create_server({address}); socket.create_connection(('localhost', {address[1]}))"
        )
        await machine.output(f'{PYTHON} -c "{own}"')
        assert await machine.output("tail -n +3 /proc/net/dev | cut -d: -f1 | grep -w -e lo -e eth0") == "lo"
        machine.settings = {"network": True}
        await machine.output(connect("AF_INET", address))


@pytest.mark.parametrize("path", ["s", "a/b/c/d/s", "../s", "\0abstract"])
async def test_the_hosts_unix_sockets_are_out_of_reach(machine, monkeypatch, path):
    (machine.root / "a/b/c/d").mkdir(parents=True)
    monkeypatch.chdir(machine.root)
    path += str(os.getpid())
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        assert not (await machine.bash(connect("AF_UNIX", path))).ok
    if path[0] in "sa":  # Once nothing listens, it is an ordinary file of the project.
        await machine.output(f"rm {path}")


@pytest.mark.parametrize("how", ["sandboxed", "none", "approved"])
async def test_a_command_gets_only_the_allowed_variables(machine, monkeypatch, how):
    monkeypatch.setenv("SOME_APP_SETTING", CANARY)
    monkeypatch.setenv("GRANTED", "given")
    monkeypatch.setenv("ROWAN_SANDBOX", "none" if how == "none" else "")
    machine.settings, machine.options["may_leave_sandbox"] = {"env": ["GRANTED", "UNSET"]}, how == "approved"
    result = await machine.call("bash", command="env", unsandboxed=how == "approved")
    assert "GRANTED=given" in result.content and CANARY not in result.content


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("cat /var/data/file", "does not show the machine's /var/data/file"),
        ("set -u; echo $SOME_APP_SETTING", "not given the variable SOME_APP_SETTING"),
        ("git status", "does not show the repository"),
        ("cat missing /usr/missing", None),
        ("false", None),
    ],
)
async def test_a_failure_says_when_the_sandbox_is_its_likely_cause(machine, monkeypatch, command, hint):
    monkeypatch.setenv("SOME_APP_SETTING", "1")
    machine.repository(machine.root.parent)
    result = await machine.bash(command)
    assert not result.ok and (hint in result.content if hint else "The sandbox" not in result.content)
