"""The package, installed outside the checkout. Its dependencies come from the tests' own environment."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from rowan_temporal.testing import Call
from tests.deployment.support import ROOT, program

PIP = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "--no-cache-dir"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
AGENT = """
import asyncio, json, sys
import rowan_temporal

async def main():
    async with await rowan_temporal.AgentRuntime.init() as runtime:
        agent = await runtime.create_agent({"model": json.loads(sys.argv[1]), "cwd": "."})
        run = await runtime.start(agent, "Read notes.txt")
        print(rowan_temporal.__file__, (await run.wait()).outcome.message)

asyncio.run(main())
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def git_url(tmp_path):
    """Of the working tree, which need not be committed, or a git checkout at all."""
    git, repository = program("git"), tmp_path / "repository"
    shutil.copytree(ROOT / "rowan_temporal", repository / "rowan_temporal")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        run(git, *command.split(), cwd=repository, env=env)
    return f"git+{repository.as_uri()}"


def test_the_wheel_holds_types_and_migrations_and_no_other_package(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    migrations = [path.relative_to(ROOT).as_posix() for path in ROOT.glob("rowan_temporal/store/migrations/**/*.py")]
    assert migrations
    assert {"rowan_temporal/py.typed", "rowan_temporal/__init__.pyi", *migrations} <= set(names)
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"rowan_temporal"}


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_an_install_runs_an_agent_in_an_empty_folder(request, source, model, tmp_path):
    site, folder = tmp_path / "site", tmp_path / "folder"
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, request.getfixturevalue(source))
    folder.mkdir()
    (folder / "notes.txt").write_text("pineapple")
    model.add(Call("read", path="notes.txt"), lambda call: call.last)

    env = {**os.environ, "PYTHONPATH": str(site)}
    said = run(sys.executable, "-c", AGENT, json.dumps(model.config()), cwd=folder, env=env)
    assert said.startswith(str(site))
    assert "pineapple" in said
    assert (site / "bin/rowan").exists()
