import os

import pytest

from rowan_temporal.domain.errors import InvalidArgument, ResourceCollision
from rowan_temporal.domain.resources import AgentDefinition, PhaseSelection, Skill
from rowan_temporal.resources.files import (
    MAX_FILE_BYTES,
    import_file,
    load_agents,
    load_phases,
    load_skills,
    read_agents,
    read_phases,
    read_skills,
)

SKILL = "---\nname: deploy\ndescription: Ship it, café\n---\nOne\nTwo\n"


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def agent(write, tmp_path):
    def agent(frontmatter):
        write("helper.md", f"---\ncolor: blue\n{frontmatter}\n---\nHelp.")
        definitions, skipped = read_agents(tmp_path)
        (result,) = definitions + skipped
        return result

    return agent


@pytest.mark.parametrize(
    "text",
    [SKILL, "\ufeff" + SKILL, SKILL.replace("\n", "\r\n"), "\n" + SKILL, SKILL.replace("---", "--- "), SKILL.strip()],
)
def test_a_skill_is_the_same_however_it_was_saved(write, tmp_path, text):
    path = write("folder/SKILL.md", text)
    expected = Skill(name="deploy", description="Ship it, café", content="One\nTwo", path=path)
    assert read_skills(tmp_path) == ([expected], [])


def test_the_name_defaults_to_the_folder_or_file_and_results_are_sorted(write, tmp_path):
    write("b/agent.md", "---\ndescription: B\n---")
    write("c.md", "---\nname: a\n---\nPrompt")
    write("2024.md", "---\nname:\n---\n")
    write("README.md", "About these agents.")
    write(".git/config", "")
    definitions, skipped = read_agents(tmp_path)
    assert [(d.name, d.prompt) for d in definitions] == [("2024", ""), ("a", "Prompt"), ("b", "")]
    assert skipped == []


def test_an_agent_skills_file_loads_with_all_its_keys(write, tmp_path):
    extra = "allowed-tools: Bash(git:*) Read\nversion: 1.10\nmetadata:\n  name: x\n  updated: 2026-01-02\n"
    write("pdf/SKILL.md", f"---\ndescription: {'d' * 2000}\n{extra}---\nBody")
    (skill,), _ = read_skills(tmp_path)
    assert (skill.name, len(skill.description)) == ("pdf", 2000)
    assert skill.metadata == {
        "allowed-tools": "Bash(git:*) Read",
        "version": "1.10",
        "name": "x",
        "updated": "2026-01-02",
    }


def test_a_claude_code_agent_loads_unchanged(agent):
    text = "description: Use when: reviewing\ntools: Read, Bash\ndisallowedTools: Write, Bash(rm:*)\nmodel: inherit"
    assert agent(text) == AgentDefinition(
        name="helper",
        description="Use when: reviewing",
        prompt="Help.",
        tools=["Read", "Bash"],
        model="inherit",
        metadata={"color": "blue", "disallowed_tools": ["Write", "Bash"]},
    )


def test_every_spelling_of_disallowed_tools_counts(agent):
    definition = agent("disallowed-tools: [a]\nmetadata:\n  disallowed_tools: b")
    assert definition.metadata["disallowed_tools"] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "tools"),
    [
        ("tools: Read Grep", ["Read", "Grep"]),
        ("Tools:\n  - read\n  - mcp__a__b", ["read", "mcp__a__b"]),
        ("tools: Agent(a, b), Read,", ["Agent(a, b)", "Read"]),
        ("tools: []", []),
        ("tools\xa0: read", ["read"]),
        ("tools: *", None),
    ],
)
def test_tools_may_be_written_in_the_usual_ways(agent, text, tools):
    assert agent(text).tools == tools


@pytest.mark.parametrize(
    "text",
    ["tools:", "tools: ''", "tools: false", "tools: {read: true}", "tools: [[a]]", "tools: a; b", "disallowedTools: 1"],
)
def test_a_list_of_tools_that_cannot_be_read_fails_the_file(agent, text):
    skipped = agent(text)
    assert skipped.line == 3
    assert "tools must be a list of names" in skipped.reason


@pytest.mark.parametrize("keys", [("entryPhaseId", "phaseIds"), ("entry-phase-id", "phase_ids")])
def test_keys_may_be_in_any_case_style(agent, keys):
    definition = agent("phases:\n  {}: plan\n  {}: plan, build".format(*keys))
    assert definition.phases == PhaseSelection(entry_phase_id="plan", phase_ids=["plan", "build"])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("metadata: 3", "metadata_not_mapping"),
        ("metadata: {tools: []}", "known_key_in_metadata"),
        ("phases: {entry: a}", "phases.entry: unknown key"),
        ("description: [a]", "put it in quotes"),
        ("prompt: Other.", "the body is the prompt"),
    ],
)
def test_a_bad_setting_is_reported_with_its_line(agent, text, reason):
    skipped = agent(text)
    assert skipped.line == 3
    assert reason in skipped.reason


async def test_bad_files_are_reported_and_logged_and_the_rest_load(write, tmp_path, caplog):
    write("good/SKILL.md", SKILL)
    write("huge/SKILL.md", "x" * (MAX_FILE_BYTES + 1))
    write("latin/SKILL.md", SKILL.encode("latin-1"))
    write("loose.md", SKILL)
    write("other/notes.txt", "")
    (tmp_path / "pipe").mkdir()
    os.mkfifo(tmp_path / "pipe" / "SKILL.md")
    (tmp_path / "stale").symlink_to("nowhere")
    skills = await load_skills(tmp_path)
    assert [skill.name for skill in skills] == ["deploy"]
    assert [(os.path.relpath(s.path, tmp_path), s.line, s.reason) for s in skills.skipped] == [
        ("huge/SKILL.md", 1, "it is over the limit of 1,048,576 bytes"),
        ("latin/SKILL.md", 3, "it is not UTF-8; save it as UTF-8"),
        ("loose.md", 1, "it needs a folder of its own: move it to <name>/SKILL.md"),
        ("other", 1, "the folder has no SKILL.md"),
        ("pipe/SKILL.md", 1, "it is not a regular file"),
        ("stale", 1, "it is a link to something that does not exist"),
    ]
    assert len(caplog.records) == 6


async def test_a_missing_directory_is_empty_and_a_file_is_refused(write, tmp_path):
    assert await load_agents(tmp_path / "missing") == []
    with pytest.raises(InvalidArgument, match="must be a folder"):
        await load_skills(write("SKILL.md", SKILL))


async def test_two_files_with_one_name_collide(write, tmp_path):
    write("a/SKILL.md", SKILL)
    write("b/SKILL.md", SKILL)
    assert len(read_skills(tmp_path)[0]) == 2
    with pytest.raises(ResourceCollision, match="deploy"):
        await load_skills(tmp_path)


async def test_a_phase_gets_its_settings_and_the_code_beside_it(write, tmp_path):
    write("plan/PHASE.md", "---\ntarget: pay\nisolated: yes\nversion: 1.10\ninput: {n: 2}\n---\nPlan.")
    write("pay/PHASE.md", "---\nversion: 2\n---\n")
    write("pay/phase.py", "async def run(ctx):\n    return ctx + 1\n")
    phases = (await load_phases(tmp_path)).phases
    plan = phases["plan"]
    assert (plan.target, plan.isolated, plan.version, plan.input) == ("pay", True, "1.10", {"n": 2})
    assert (plan.content, plan.run) == ("Plan.", None)
    assert (await phases["pay"].run(1), phases["pay"].version) == (2, "2")


@pytest.mark.parametrize(
    ("code", "line", "reason"),
    [
        ("x = 1\ndef broken(:\n", 2, "SyntaxError"),
        ("import json\n\njson.loads('{')\n", 3, "JSONDecodeError"),
        ("import sys\nsys.exit(3)\n", 2, "SystemExit"),
        ("\ndef run(ctx): ...\n", 2, "async def run(ctx)"),
        ("\nasync def run(): ...\n", 2, "async def run(ctx)"),
        ("", 1, "async def run(ctx)"),
    ],
)
def test_a_phase_whose_code_is_broken_is_skipped(write, tmp_path, code, line, reason):
    write("good/PHASE.md", "Instructions.")
    write("bad/PHASE.md", "---\n---\n")
    path = write("bad/phase.py", code)
    phases, (skipped,) = read_phases(tmp_path)
    assert [phase.name for phase in phases] == ["good"]
    assert (skipped.path, skipped.line) == (str(path), line)
    assert reason in skipped.reason


def test_each_import_runs_the_text_that_is_on_disk(write, tmp_path):
    path = write("code.py", "AMOUNT = 5")
    first, times = import_file(path), (path.stat().st_atime_ns, path.stat().st_mtime_ns)
    os.utime(write("code.py", "AMOUNT = 6"), ns=times)
    assert (first.AMOUNT, import_file(path).AMOUNT) == (5, 6)
    assert os.listdir(tmp_path) == ["code.py"]


MODELS = """
from __future__ import annotations
from dataclasses import dataclass
from pydantic import BaseModel

class Order(BaseModel):
    ours: Item
    theirs: Vendor.Item

@dataclass
class Item:
    n: int

class Vendor:
    class Item(BaseModel):
        code: str
"""


def test_models_in_a_file_have_one_schema_wherever_and_whenever_it_is_imported(write):
    first, second = (import_file(write(f"{folder}/phase.py", MODELS)) for folder in "ab")
    assert first.Order(ours={"n": 1}, theirs={"code": "x"}).ours == first.Item(1)
    assert len(first.Order.model_json_schema()["$defs"]) == 2
    assert first.Order.model_json_schema() == second.Order.model_json_schema()
