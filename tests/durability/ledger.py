"""What really happened, in files outside the store that any process can append to and that survive SIGKILL."""

import json
import os
import time
from pathlib import Path


class Ledger:
    def __init__(self, folder):
        self.folder = Path(folder)
        self._read = {}

    def add(self, topic, **fields):
        with (self.folder / f"{topic}.jsonl").open("ab", buffering=0) as file:
            file.write(json.dumps({"pid": os.getpid(), "at": time.time(), **fields}).encode() + b"\n")

    def read(self, topic):
        offset, entries = self._read.get(topic, (0, []))
        with (self.folder / f"{topic}.jsonl").open("a+b") as file:
            file.seek(offset)
            data = file.read()
        whole = data[: data.rfind(b"\n") + 1]
        entries = [*entries, *map(json.loads, whole.splitlines())]
        self._read[topic] = offset + len(whole), entries
        return entries

    def effects(self, job=None):
        """The executions of tools, of one job or of all."""
        return [entry for entry in self.read("effects") if job is None or entry["effect"].startswith(f"{job}/")]

    def tools(self, job):
        return [entry["tool"] for entry in self.effects(job)]

    def release(self, job="all"):
        """Let held steps go on."""
        (self.folder / f"released-{job}").touch()

    def holds(self, effect):
        return not any((self.folder / f"released-{job}").exists() for job in ("all", effect.partition("/")[0]))
