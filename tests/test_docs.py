"""Every Python example in the README and the manual runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rowan_temporal.testing import ScriptedModel

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": example
    for page in PAGES
    for number, example in enumerate(
        re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", page.read_text(), re.DOTALL)
    )
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs_and_prints_what_the_page_says(name, tmp_path):
    """Examples run in an empty folder, on the embedded server. OpenAI's address is a scripted model's."""
    code, printed = EXAMPLES[name]
    with ScriptedModel(respond=lambda call: "Hello from the model.") as model:
        url = model.config()["base_url"]
        (script := tmp_path / "test_example.py").write_text(code.replace("https://api.openai.com/v1", url))
        environment = {**os.environ, "OPENAI_API_KEY": "key-for-loopback", "OPENAI_BASE_URL": url}
        runner = ["-m", "pytest", "-q", "-o", "asyncio_mode=auto"] if "def test_" in code else []
        done = subprocess.run(
            [sys.executable, *runner, script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    assert not printed or done.stdout.strip() == printed.strip()


def test_every_link_within_the_project_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
