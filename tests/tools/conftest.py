import pytest

from rowan_temporal.tools import ToolContext


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    return folder


@pytest.fixture
def ctx(root):
    return ToolContext(cwd=str(root))
