import shlex
import subprocess

from rowan_temporal.domain.config import Sandbox
from rowan_temporal.sandbox import Scratch
from rowan_temporal.tools import ToolContext, Workspace
from tests.tools.support import run

CANARY = "canary-7f3a9"


def put(path, text=CANARY, mode=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if mode:
        path.chmod(mode)
    return path


def program(path, body):
    return put(path, f"#!/bin/sh\n{body}\n", 0o755)


class Machine:
    """A home folder with a project in it, and one Run's core tools there."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.root = self.home / "code" / "project"
        self.root.mkdir(parents=True)
        put(self.home / ".gitconfig", f"[user]\nname = Ada L\nemail = ada@example.com\n[github]\ntoken = {CANARY}\n")
        self.scratch, self.settings, self.options = Scratch(), {}, {"run_id": "run_1"}

    async def call(self, name, **args):
        workspace = Workspace(str(self.root), sandbox=Sandbox(**self.settings), scratch=self.scratch, **self.options)
        return await run(name, ToolContext(workspace=workspace), **args)

    async def bash(self, command):
        result = await self.call("bash", command=command)
        assert "did not run" not in result.content and "Cannot start" not in result.content, result.content
        return result

    async def output(self, command):
        result = await self.bash(command)
        assert result.ok, result.content
        return result.content.strip()

    async def can_read(self, path):
        """Whether the canary in a file is in reach. A command and `read` must agree."""
        by_command = CANARY in (await self.bash(f"cat {shlex.quote(str(path))}")).content
        assert by_command == (CANARY in (await self.call("read", path=str(path))).content), path
        return by_command

    async def can_change(self, path):
        """Whether any way of writing changes the machine's file. A command and `write` must agree."""
        file, quoted = self.root / path, shlex.quote(str(path))
        before = file.read_bytes()
        await self.bash(f"echo one >> {quoted} || {{ chmod u+w {quoted}; rm -f {quoted}; echo one > {quoted}; }}")
        between = file.read_bytes()
        await self.call("write", path=str(path), content="two")
        assert (before != between) == (between != file.read_bytes()), path
        return before != between

    def git(self, *words, cwd=None):
        """The person's own git, outside the sandbox."""
        command = ["git", "-c", "protocol.file.allow=always", *map(str, words)]
        return subprocess.run(command, cwd=cwd or self.root, check=True, capture_output=True, text=True).stdout.strip()

    def repository(self, folder=None):
        folder = folder or self.root
        put(folder / "README", "hello\n")
        for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "First"]):
            self.git(*words, cwd=folder)
        return folder
