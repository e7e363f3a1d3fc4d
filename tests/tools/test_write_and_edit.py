import asyncio
import errno
import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowan_temporal.domain.calls import ToolError
from rowan_temporal.tools import CORE_TOOLS
from rowan_temporal.tools.edits import apply_edits
from tests.tools.support import run


def edit(ctx, *pairs, path="f"):
    return run("edit", ctx, path=path, edits=[{"old_text": old, "new_text": new} for old, new in pairs])


async def test_write_makes_folders_and_writes_the_exact_bytes(root, ctx):
    content = "é\r\n\0" * 100_000
    assert (await run("write", ctx, path="a/b/c", content=content)).content == "Wrote 500,000 bytes to a/b/c."
    assert (root / "a/b/c").read_bytes() == content.encode()
    (root / "usual").touch()
    assert (root / "a/b/c").stat().st_mode == (root / "usual").stat().st_mode


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "a\nb\nC\nd\n", b"a\r\nb\nC\r\nd\n"),
        (b"\xef\xbb\xbfa\n", "a", "b", b"\xef\xbb\xbfb\n"),
        (b"caf\xe9 a\r\0", " a", " b", b"caf\xe9 b\r\0"),
        (b"a.b", ".", "\\1$&", b"a\\1$&b"),
    ],
)
async def test_an_edit_keeps_untouched_bytes_and_the_mode(root, ctx, before, old, new, after):
    (root / "f").write_bytes(before)
    (root / "f").chmod(0o751)
    assert (await edit(ctx, (old, new))).ok
    assert ((root / "f").read_bytes(), (root / "f").stat().st_mode & 0o777) == (after, 0o751)


async def test_every_edit_matches_the_file_as_it_was(root, ctx):
    (root / "f").write_text("left right")
    assert (await edit(ctx, ("right", "left"), ("left", "right"))).ok
    assert (root / "f").read_text() == "right left"


@pytest.mark.parametrize(
    ("old", "message"),
    [("absent", "edit 2 is not in"), ("aa", "more than once (lines 2 and 2)"), ("", "empty"), ("ne\n", "overlap")],
)
async def test_one_bad_edit_stops_them_all(root, ctx, old, message):
    (root / "f").write_text("one\naaa\n")
    result = await edit(ctx, ("one", "1"), (old, "x"))
    assert not result.ok and message in result.content
    assert (root / "f").read_text() == "one\naaa\n"


async def test_concurrent_edits_lose_no_update(root, ctx):
    (root / "f").write_text("".join(f"<{n}>" for n in range(30)))
    (root / "link").symlink_to("f")
    await asyncio.gather(*(edit(ctx, (f"<{n}>", "x"), path=["f", "link"][n % 2]) for n in range(30)))
    assert (root / "f").read_text() == "x" * 30


async def test_a_full_disk_leaves_the_old_file_and_no_draft(root, ctx, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (root / "f").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    for result in (await run("write", ctx, path="f", content="new"), await edit(ctx, ("old", "new"))):
        assert not result.ok and "No space" in result.content
    assert {file.name: file.read_text() for file in root.iterdir()} == {"f": "old"}


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
async def test_a_read_only_file_is_not_replaced(root, ctx):
    (root / "f").touch(0o444)
    assert "Permission denied" in (await run("write", ctx, path="f", content="x")).content


@pytest.mark.parametrize("path", ["fifo", ".", "file/inside", "new/", "result://call_1"])
async def test_what_is_not_a_regular_file_is_an_ordinary_failure(root, ctx, path):
    os.mkfifo(root / "fifo")
    (root / "file").touch()
    assert not (await run("write", ctx, path=path, content="x")).ok
    assert not (await edit(ctx, ("a", "b"), path=path)).ok
    assert sorted(os.listdir(root)) == ["fifo", "file"]


async def test_a_2_gb_file_is_refused_unread(root, ctx):
    with open(root / "f", "wb") as file:
        file.truncate(2 << 30)
    assert "too large" in (await edit(ctx, ("a", "b"))).content


def test_changes_are_presented_as_a_bounded_diff():
    shown = CORE_TOOLS["edit"].present({"path": "f", "edits": [{"old_text": "a\nb", "new_text": "a\nc"}]}, None, None)
    assert (shown.title, shown.content) == ("Edit f", "--- f\n+++ f\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n")
    shown = CORE_TOOLS["write"].present({"path": "f", "content": "line\n" * 500_000}, None, None)
    assert len(shown.content) < 8_100 and "+line" in shown.content and shown.content.endswith("not shown.]")


@pytest.mark.parametrize("name", CORE_TOOLS)
def test_invalid_arguments_can_still_be_presented(name):
    assert CORE_TOOLS[name].present({"path": 1, "edits": [3, {"old_text": 4}], "content": [5]}, None, None).title


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.sampled_from(["a", "b", "c", "é", "\n", "\r\n"]), min_size=1, max_size=30), st.data())
def test_edits_change_their_matches_and_nothing_else(units, data):
    plain = "".join(unit[-1] for unit in units)
    cuts = sorted(data.draw(st.sets(st.integers(0, len(units)), min_size=2, max_size=5)))
    spans = [
        (start, end, data.draw(st.text("abé\n", max_size=4))) for start, end in zip(cuts[::2], cuts[1::2], strict=False)
    ]
    edits = data.draw(st.permutations([(plain[start:end], new) for start, end, new in spans]))
    if any(len(re.findall(f"(?={old})", plain)) > 1 for old, _ in edits):
        with pytest.raises(ToolError, match="more than once"):
            apply_edits("".join(units).encode(), edits)
        return
    expected, done = "", 0
    for start, end, new in spans:
        expected += "".join(units[done:start]) + new.replace(
            "\n", "\r?\n" if "\n" in units else "\r\n" if "\r\n" in units else "\n"
        )
        done = end
    assert re.fullmatch(expected + "".join(units[done:]), apply_edits("".join(units).encode(), edits).decode())
