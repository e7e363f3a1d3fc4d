import pytest

from rowan_temporal.domain.resources import Skill
from rowan_temporal.tools import ToolContext, Workspace, skill_location
from tests.tools.support import run

CHANGE = [{"old_text": "private", "new_text": "changed"}]


def within(root, **options):
    return ToolContext(workspace=Workspace(root=root and str(root), **options))


async def attempts(ctx, path):
    return [
        await run("read", ctx, path=path),
        await run("edit", ctx, path=path, edits=CHANGE),
        await run("write", ctx, path=path, content="changed"),
    ]


@pytest.mark.parametrize(
    "path",
    [
        "../work2/file",
        "{outside}/file",
        "to_file",
        "to_folder/file",
        "to_folder/new/file",
        "to_folder/../work2/file",
        "missing/../to_folder/file",
        "loop/../to_folder/file",
        "dangling",
    ],
)
async def test_no_path_leads_out_of_the_workspace(root, ctx, path):
    outside = root.with_name("work2")
    outside.mkdir()
    (outside / "file").write_text("private")
    links = {"to_file": outside / "file", "to_folder": outside, "dangling": outside / "new", "loop": "loop"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    for result in await attempts(ctx, path.format(outside=outside)):
        assert not result.ok and ("outside the workspace" in result.content or "loop of" in result.content)
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"file": "private"}


async def test_links_inside_a_linked_workspace_are_followed_and_kept(root):
    root.with_name("alias").symlink_to(root)
    (root / "file").write_text("private")
    (root / "link").symlink_to("file")
    assert all(result.ok for result in await attempts(within(root.with_name("alias")), "link"))
    assert (root / "link").is_symlink() and (root / "file").read_text() == "changed"


@pytest.mark.parametrize("path", ["rowan.db", "rowan.db-wal", "rowan.db.d/server", "ROWAN.DB", "x/../rowan.db", "link"])
async def test_the_files_of_the_store_are_off_limits(root, path):
    (root / "rowan.db").write_text("private")
    (root / "link").symlink_to("rowan.db")
    root.with_name("alias").symlink_to(root)
    ctx = within(root, hidden=[str(root.with_name("alias") / "rowan.db")])
    for result in await attempts(ctx, path):
        assert not result.ok and "store" in result.content
    assert (await run("read", ctx, path=".")).content == "link\n"


async def test_a_folder_of_a_skill_is_read_only_and_its_links_do_not_lead_out(root, tmp_path):
    folder = tmp_path / "pdf"
    folder.mkdir()
    (folder / "notes.md").write_text("private")
    (tmp_path / "other").write_text("private")
    (folder / "link").symlink_to(tmp_path / "other")
    skills = [Skill(name="pdf", path=folder / "SKILL.md")]
    for ctx in (within(root, skills=skills), within(None, skills=skills)):
        assert [result.ok for result in await attempts(ctx, str(folder / "notes.md"))] == [True, False, False]
        assert not any(result.ok for result in await attempts(ctx, str(folder / "link")))


async def test_a_skill_inside_the_workspace_can_be_edited_but_its_location_stays_pinned(root):
    (root / "SKILL.md").write_text("private")
    ctx = within(root, skills=[Skill(name="s", content="pinned", path=root / "SKILL.md")])
    results = await attempts(ctx, str(root / "SKILL.md"))
    assert all(result.ok for result in results) and results[0].content == "pinned"
    assert (await run("read", ctx, path="SKILL.md")).content == "changed"


async def test_skills_are_served_on_a_worker_that_lacks_their_folders(tmp_path):
    skills = [Skill(name="a b", content="A"), Skill(name="b", content="B", path=tmp_path / "gone" / "SKILL.md")]
    ctx = within(None, skills=skills)
    assert skill_location(skills[0]) == "skill://a b"
    assert [(await run("read", ctx, path=skill_location(skill))).content for skill in skills] == ["A", "B"]


async def test_without_a_root_no_file_or_command_is_in_reach(root, monkeypatch):
    (root / "file").write_text("private")
    monkeypatch.chdir(root)
    ctx = ToolContext()
    results = [
        *await attempts(ctx, "file"),
        *await attempts(ctx, str(root / "file")),
        await run("bash", command="true"),
    ]
    assert not any(result.ok for result in results)
