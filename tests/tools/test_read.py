import asyncio
import base64
import os
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowan_temporal.tools import MAX_SHOWN_BYTES, ToolContext, Workspace, cut
from tests.tools.support import PNG, follow, run


def holding(text):
    async def stored_result(call_id):
        return text if call_id == "call_1" else None

    return ToolContext(workspace=Workspace(stored_result=stored_result))


@pytest.mark.parametrize("text", ["", "one\r\ntwo\rthree", "é\n" * 100, "x" * MAX_SHOWN_BYTES], ids=len)
async def test_a_file_that_fits_is_returned_as_it_is(root, ctx, text):
    (root / "f").write_bytes(text.encode())
    assert (await run("read", ctx, path="f")).content == text
    assert (await run("read", ctx, path=str(root / "f"), offset=0, limit=None)).content == text
    assert cut(text, "call_1") is None


async def test_offset_and_limit_select_lines(root, ctx):
    (root / "f").write_text("1\n2\n3\n4\n")
    assert (await run("read", ctx, path="f", offset=2, limit=2)).content == (
        '2\n3\n\n[Cut here. For the rest, call read with path="f" and offset=4.]'
    )
    assert (await run("read", ctx, path="f", offset=3, limit=2)).content == "3\n4\n"
    for offset in (5, 10**30):
        assert "smaller offset" in (await run("read", ctx, path="f", offset=offset)).content
    assert "negative" in (await run("read", ctx, path="f", limit=-1)).content


async def test_every_byte_of_a_result_on_one_3_mb_line_is_reachable():
    text = "".join(f"{n}é😀" for n in range(260_000))
    assert len(text.encode()) > 3_000_000
    assert await follow(cut(text, "call_1"), holding(text)) == text


async def test_every_byte_of_a_long_file_is_reachable(root, ctx):
    text = "".join(f"line {n}\r\n" for n in range(20_000))
    (root / 'a "b"').write_bytes(text.encode())
    assert await follow((await run("read", ctx, path='a "b"')).content, ctx) == text


RUNS = st.tuples(st.text("a\n\r\0é😀\u2028", max_size=4), st.sampled_from([1, 1_250, 4_999, 5_000, 12_500, 50_000]))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(RUNS, max_size=4), st.sampled_from([None, 5_000]))
def test_the_pages_of_any_text_join_to_that_text(runs, limit):
    text = "".join(piece * count for piece, count in runs)
    shown = cut(text, "call_1")
    assert (shown is None) == (len(text.encode()) <= MAX_SHOWN_BYTES)
    assert asyncio.run(follow(shown or text, holding(text), limit=limit)) == text


async def test_a_2_gb_file_of_one_line_takes_little_memory(root, ctx):
    with open(root / "big", "wb") as file:
        file.write(b"x" * 100_000)
        file.truncate(2 << 30)
    await run("read", ctx, path="big")
    tracemalloc.start()
    result = await run("read", ctx, path="big", offset=2_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.ok and "Cut inside a long line" in result.content and peak < 2 << 20


async def test_what_cannot_be_shown_is_an_ordinary_failure_that_says_why(root, ctx):
    os.mkfifo(root / "fifo")
    (root / "binary").write_bytes(b"\x7fELF\0" * 1000)
    (root / "huge.png").write_bytes(PNG + bytes(4_000_000))
    reasons = {
        "fifo": "FIFO",
        "binary": "5,000 bytes",
        "huge.png": "Shrink",
        "missing": "No such file",
        "binary/inside": "Not a directory",
        "n" * 300: "too long",
        "a\0b": "NUL",
        "": "path must",
        "result://other": "There is no",
        "skill://other": "There is no",
    }
    for path, reason in reasons.items():
        result = await run("read", ctx, path=path)
        assert not result.ok and reason in result.content


async def test_bytes_that_are_not_utf8_are_replaced_and_the_page_still_fits(root, ctx):
    (root / "f").write_bytes(b"\xe9" * 40_000)
    assert await follow((await run("read", ctx, path="f")).content, ctx) == "\ufffd" * 40_000


@pytest.mark.parametrize(
    ("data", "kind"), [(PNG, "png"), (b"\xff\xd8\xff\xe0", "jpeg"), (b"GIF89a", "gif"), (b"RIFF\n\0\0\0WEBP", "webp")]
)
async def test_an_image_is_typed_by_its_content_not_its_name(root, ctx, data, kind):
    (root / "picture.jpg").write_bytes(data)
    [image] = (await run("read", ctx, path="picture.jpg")).images
    assert (image.mime_type, base64.b64decode(image.data)) == (f"image/{kind}", data)


async def test_a_folder_is_listed(root, ctx):
    (root / "b").mkdir()
    (root / "a").touch()
    assert (await run("read", ctx, path=".")).content == "a\nb/\n"
