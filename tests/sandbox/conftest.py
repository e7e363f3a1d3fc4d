import os

import pytest

from rowan_temporal.sandbox.bubblewrap import find_bubblewrap
from tests.sandbox.support import Machine
from tests.tools.support import require_sandbox


@pytest.fixture(autouse=True)
async def _sandbox(monkeypatch):
    await require_sandbox(monkeypatch)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    made, program = Machine(tmp_path), find_bubblewrap().program
    monkeypatch.setenv("HOME", str(made.home))
    monkeypatch.setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
    monkeypatch.setenv("ROWAN_BWRAP_BIN", program)
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_", "RUSTUP_", "PYENV_"))]:
        monkeypatch.delenv(name)
    yield made
    made.scratch.close()
