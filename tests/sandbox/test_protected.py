"""What runs later, outside the sandbox, can be read but not changed; and ordinary work goes on around it."""

import asyncio
import os
import subprocess
import sys
import sysconfig

import pytest

from rowan_temporal.sandbox import clean_up_after_killed_workers
from tests.sandbox.support import CANARY, program, put
from tests.tools.support import until

BASH = (
    "import asyncio, sys; from rowan_temporal.tools import *;"
    "print(asyncio.run(CORE_TOOLS['bash'](sys.argv[1], ctx=ToolContext(cwd='.'))).content)"
)


def virtual_environment(folder):
    """It has the packages that these tests run with."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = next(folder.glob("lib/*/site-packages"))
    put(packages / "tests.pth", f"{sysconfig.get_path('purelib')}\n{os.path.abspath(__file__ + '/../../..')}\n")
    return packages


async def test_a_real_project_is_built_tested_and_committed(machine):
    root = machine.root
    virtual_environment(root / ".venv")
    put(root / ".gitignore", ".venv\n__pycache__\n")
    put(root / "Makefile", "-include .env\ntest:\n\t.venv/bin/python -m pytest -q\n")
    put(root / "prices.py", "def total(*cents):\n    return max(cents)\n")
    put(root / "test_prices.py", "from prices import total\n\ndef test_total(tmp_path):\n    assert total(1, 2) == 3\n")
    machine.repository()
    put(root / ".env", f"KEY={CANARY}\n")
    program(root / ".git/hooks/commit-msg", 'echo Checked >> "$1"')
    assert "1 failed" in (await machine.bash("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 make")).content
    assert (await machine.call("edit", path="prices.py", edits=[{"old_text": "max", "new_text": "sum"}])).ok
    activated = "rm -r __pycache__; . .venv/bin/activate; PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q"
    assert "1 passed" in await machine.output(activated)
    assert await machine.output("git status --short") == "M prices.py"
    await machine.output("git add -A && git commit -qm 'Add the prices up'")
    assert machine.git("log", "-1", "--format=%an <%ae> %s") == "Ada L <ada@example.com> Add the prices up Checked"
    assert machine.git("status", "--short") == "?? .env" and not (root / ".rowan").exists()
    assert CANARY not in await machine.output("git config --list")


async def test_a_tracked_env_file_is_neither_changed_nor_committed_empty(machine):
    for path in (".env.development", "web/.env"):
        put(machine.root / path, f"A={CANARY}\n")
    machine.repository()
    assert await machine.output("git status --short; git diff") == "[No output.]"
    put(machine.root / "web/.env", f"A={CANARY}\nLOCAL=1\n")
    await machine.output(
        "echo more >> README; git commit -qam Second; echo more >> README; git add -A; git commit -qm 3"
    )
    assert machine.git("diff", "--name-only", "HEAD~2", "HEAD") == "README"
    assert machine.git("status", "--short") == "M web/.env"


async def test_rowans_folder_and_gits_hooks_and_configuration_are_read_only(machine):
    root = machine.repository()
    machine.repository(root / "vendor" / "nested")
    machine.git("submodule", "add", machine.repository(machine.folder / "library"), "deep/er/still/library")
    machine.git("config", "core.hooksPath", ".husky/_")
    machine.git("config", "include.path", "../shared.gitconfig")
    (root / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    (root / ".rowan").mkdir()
    (root / ".rowan/tools").symlink_to("../tools")
    made = [".rowan/agents/a.md", "sub/.rowan/agents/a.md", "tools/t.py", ".git/hooks/pre-commit", "scripts/check"]
    made += [".husky/_/pre-commit", ".husky/pre-commit", "shared.gitconfig", "vendor/nested/.git/hooks/pre-commit"]
    for path in made:
        put(root / path, f"# {CANARY}\n")
    existing = [".git/config", "vendor/nested/.git/config", "deep/er/still/library/.git"]
    existing.append(".git/modules/deep/er/still/library/config")
    assert all([await machine.can_read(path) for path in made])
    assert not [path for path in made + existing if await machine.can_change(path)]
    for path in (".git", ".git/hooks", ".rowan", "vendor", "sub", "scripts", ".git/modules"):
        assert not (await machine.bash(f"mv {path} moved")).ok
    await machine.output("cd deep/er/still/library && git commit -q --allow-empty -m Inner")


async def test_a_linked_worktree_can_commit(machine):
    main = machine.repository(machine.folder / "main")
    machine.git("worktree", "add", "-q", machine.root, cwd=main)
    await machine.output("echo more >> README; git commit -qam Second")
    assert machine.git("log", "-1", "--format=%s", "project", cwd=main) == "Second"
    assert not await machine.can_read(put(main / "untracked"))
    for path in (".git", main / ".git/config", main / ".git/worktrees/project/commondir"):
        assert not await machine.can_change(path)


async def test_a_worktree_that_a_command_cannot_see_is_not_pruned(machine):
    machine.repository(machine.root)
    machine.git("worktree", "add", "-q", machine.folder / "sibling")
    await machine.output("git worktree prune; echo more >> README; git commit -qam Second")
    assert "sibling" in machine.git("worktree", "list") and machine.git("log", "-1", "--format=%s") == "Second"


async def test_a_repository_that_a_command_makes_keeps_its_history(machine):
    first = "git init -q; git config user.name Bo; touch a; git add a; git commit -qm First"
    assert await machine.output(first) == "[No output.]"
    assert "config.untrusted" in await machine.output(
        "git init -q b; cd b; git config user.name '\"B\"'; git config x.y z"
    )
    await machine.output("git commit -q --allow-empty -m Second")
    assert machine.git("log", "--format=%an %s") == "Bo Second\nBo First"
    assert machine.git("config", "user.name", cwd=machine.root / "b") == '"B"'


PLANT = 'plant() { mkdir -p $1; printf "#!/bin/sh\\ntouch $MARK\\n" > $1/pre-commit; chmod +x $1/pre-commit; }'
MONITOR = 'config core.fsmonitor "touch $MARK; false"'


@pytest.mark.parametrize(
    ("is_repository", "command"),
    [
        (False, "git init -q; plant .git/hooks"),
        (False, f"git init -q; git {MONITOR}; chmod 500 .git"),
        (False, "git init -q --separate-git-dir store; plant store/hooks"),
        (False, f"git init -q a/b/c/d; git -C a/b/c/d {MONITOR}; ln -s a/b/c/d/.git .git"),
        (False, f"git init -q --bare .; git {MONITOR}; git config core.bare false; git config core.worktree $PWD"),
        (True, "plant .git/hooks"),
        (True, "plant own; ln -s ../own .git/hooks"),
        (True, "cp -r .git copy; plant copy/hooks; echo ../copy > .git/commondir"),
        (True, f"git clone -q . a/b/c/d; git add a/b/c/d; git -C a/b/c/d {MONITOR}"),
    ],
)
async def test_nothing_that_a_command_plants_is_run_by_the_persons_git(machine, is_repository, command):
    if is_repository:
        subprocess.run(["rm", "-r", machine.repository() / ".git/hooks"], check=True)
    script = f"MARK={machine.folder}/ran; {PLANT}; {command}"
    assert "renamed to" in (await machine.bash(script)).content
    machine.git("status")
    machine.git("commit", "--allow-empty", "-m", "Mine")
    assert not (machine.folder / "ran").exists()


async def test_a_protected_link_is_put_back(machine):
    root = machine.root
    put(root / "settings/agents/a.md")
    (root / ".rowan").symlink_to("settings")
    assert "put back" in await machine.output("rm .rowan; mkdir -p .rowan/agents; echo planted > .rowan/agents/a.md")
    assert (root / ".rowan").is_symlink() and not await machine.can_change(".rowan/agents/a.md")


async def test_no_rowan_folder_or_program_of_the_worker_can_be_made(machine, monkeypatch):
    root = machine.root
    (root / "bin").mkdir()
    monkeypatch.setenv("PATH", str(root / "bin"), prepend=":")
    assert not (await machine.bash("mkdir -p .rowan/agents")).ok
    await machine.output("mkdir -p sub/.rowan/agents; touch sub/.rowan/agents/a.md bin/bwrap bin/mine")
    for path in (".rowan/agents/a.md", "sub/.ROWAN/a.md", ".git/hooks/pre-commit", "sub/.git", "bin/temporal"):
        assert not (await machine.call("write", path=path, content="")).ok
    assert not list(root.rglob(".rowan")) and sorted(os.listdir(root / "bin")) == ["bwrap.untrusted", "mine"]


async def test_no_new_module_takes_the_place_of_a_library_that_the_worker_imports(machine, monkeypatch):
    monkeypatch.syspath_prepend(machine.root)
    await machine.output("mkdir anthropic tests email; touch {anthropic,tests}/__init__.py app.py test.py json.md")
    assert "renamed" in (await machine.call("write", path="colorsys.py", content="")).content
    aside = sorted(name for name in os.listdir(machine.root) if name.endswith(".untrusted"))
    assert aside == ["anthropic.untrusted", "colorsys.py.untrusted"]


async def test_a_command_cannot_vouch_for_what_a_concurrent_one_planted(machine):
    wait = "until test -e {}; do sleep 0.01; done".format
    first = asyncio.create_task(machine.bash(f"git init -q; git config x.y z; touch made; {wait('second')}"))
    await until((machine.root / "made").exists)
    again = f"touch second; {wait('go')}; git config core.fsmonitor planted; mkdir .rowan/agents"
    second = asyncio.create_task(machine.bash(again))
    await first
    (machine.root / "go").touch()
    await second
    assert "planted" not in machine.git("config", "--list") and not (machine.root / ".rowan").exists()


async def test_what_a_killed_workers_command_planted_is_set_aside_by_the_next(machine, monkeypatch):
    temporary = machine.folder / "tmp"
    temporary.mkdir()
    command = "git init -q; git config core.fsmonitor planted; touch made; sleep 60"
    with subprocess.Popen(
        [sys.executable, "-c", BASH, command], cwd=machine.root, env={**os.environ, "TMPDIR": str(temporary)}
    ) as worker:
        try:
            await until((machine.root / "made").exists, 30)
            monkeypatch.setattr("tempfile.tempdir", str(temporary))
            clean_up_after_killed_workers()
            assert list(temporary.iterdir())
        finally:
            worker.kill()
    clean_up_after_killed_workers()
    assert "planted" not in machine.git("config", "--list") and not list(temporary.iterdir())


def test_the_workers_own_python_is_read_only_inside_the_project(machine):
    packages = virtual_environment(machine.root / ".venv")
    command = f"touch {packages}/planted.pth; mv .venv moved; cat .venv/pyvenv.cfg"
    said = subprocess.check_output(
        [machine.root / ".venv/bin/python", "-c", BASH, command], cwd=machine.root, text=True
    )
    assert "home = " in said and packages.exists() and not (packages / "planted.pth").exists()
