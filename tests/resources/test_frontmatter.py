import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rowan_temporal.resources.frontmatter import BadFile, parse_document

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def read(text):
    return parse_document(f"---\n{text}\n---\nBody").frontmatter


@pytest.mark.parametrize("text", ["2026-01-02", "1.10", "NO", "on", "007", "0x1F", "12:30", "1e3", "1_000", ".nan"])
def test_a_scalar_that_yaml_would_change_is_kept_as_written(text):
    assert read(f"key: {text}") == {"key": text}


def test_plain_numbers_booleans_and_nulls_keep_their_types():
    assert read("a: [3, -1.5, true, False, null, '3', !!str 4]") == {"a": [3, -1.5, True, False, None, "3", "4"]}


def test_payload_defaults_are_numbers_however_they_are_written():
    assert read("input: {price: 5.50}\nversion: 5.50") == {"input": {"price": 5.5}, "version": "5.50"}


@pytest.mark.parametrize(
    "text",
    [
        "Use when: deploying",
        "Ends with:",
        '"Quoted" and then: more',
        "[number] [priority]",
        "*Always* use it",
        "`code` first",
        "@mention",
        "!important thing",
        r'Examples: <example>\nuser: "hi" \d 🎉</example>',
    ],
)
def test_text_that_lacks_its_quotes_is_read_as_text(text):
    assert read(f"description: {text}\ntools: [a]\nmetadata:\n  note: {text}\n  n: 1") == {
        "description": text,
        "tools": ["a"],
        "metadata": {"note": text, "n": 1},
    }


def test_unquoted_text_may_go_on_over_indented_lines():
    document = parse_document("---\ndescription: Use it.\n  Context: a\n\n  user: b\nmodel: m\n---\n")
    assert document.frontmatter == {"description": "Use it. Context: a user: b", "model": "m"}
    assert document.lines["model"] == 6


def test_a_rule_in_a_block_or_the_body_is_not_the_fence():
    document = parse_document("---\na: |\n  x\n  ---\n  y: z: w\n---\nOne\n\n---\nTwo\n")
    assert (document.frontmatter, document.body) == ({"a": "x\n---\ny: z: w\n"}, "One\n\n---\nTwo")


def test_aliases_and_merges_work():
    assert read("a: &a {x: 1, y: 2}\nb:\n  <<: *a\n  y: 3")["b"] == {"x": 1, "y": 3}


BOMB = "a0: &a0 [x, x]\n" + "\n".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]" for n in range(30))
CHAIN = "a0: &a0 [x]\n" + "\n".join(f"a{n + 1}: &a{n + 1} [*a{n}]" for n in range(99))


@pytest.mark.parametrize(
    ("text", "line", "reason"),
    [
        ("name: a\ntools: [read\nmodel: m", 3, "invalid YAML"),
        ('name: a\ndescription: "open\nmodel: m', 3, "invalid YAML"),
        ("name: a\njust words\nmodel: m", 3, "invalid YAML"),
        ("description: d\n  tools: read", 3, "invalid YAML"),
        ("tools: [a]\ntools: [b]", 3, "given twice"),
        ("a: 'x\u2028y'\nb: 1\nb: 2", 4, "given twice"),
        ("name: a\ntools:\xa0read\nmodel: m", 3, "no-break spaces"),
        ("tools:\n\t- read", 3, "tabs"),
        ("- a\n- b", 2, "key: value"),
        ("name: a\nb: \x00", 3, "control character"),
        ("a: &a [*a]", 2, "alias"),
        ("a:\n  !!python/object/apply:os.getcwd []", 3, "tag"),
        pytest.param(BOMB, 10, "aliases expand", id="bomb"),
        pytest.param(CHAIN, 33, "nested", id="chain"),
        pytest.param("a: " + "[" * 60_000, 2, "nest", id="deep"),
        pytest.param("a: " + "x" * 70_000, 2, "over the limit", id="large"),
    ],
)
def test_broken_or_oversized_yaml_is_refused_with_its_line(text, line, reason):
    with pytest.raises(BadFile, match=reason) as caught:
        read(text)
    assert caught.value.line == line


@pytest.mark.parametrize("text", ["---\ntools: []\nBody", "# Title\n---\ntools: []\n---\n", "tools: []\n---\nBody"])
def test_settings_outside_a_pair_of_fences_are_refused(text):
    with pytest.raises(BadFile, match="---"):
        parse_document(text)


keys = st.text("abcxyz_", min_size=1)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**15), 10**15) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)
PIECES = [
    "---\n",
    "\n",
    "\n  ",
    "a: ",
    "tools: ",
    "- ",
    "&a ",
    "*a",
    "<<: ",
    "!!str ",
    "1.10",
    *"[]{}\"'|>#,?:\t\\\x85é",
]


@quick
@given(st.dictionaries(keys, values, max_size=4), st.booleans(), st.text())
def test_what_a_yaml_writer_wrote_reads_back(frontmatter, flow, body):
    document = parse_document(f"---\n{yaml.safe_dump(frontmatter, default_flow_style=flow)}---\n{body}")
    assert (document.frontmatter, document.body) == (frontmatter, body.strip())


@quick
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=25).map("".join))
def test_any_text_gives_json_or_a_refusal_with_a_line_in_the_file(text):
    try:
        frontmatter = read(text)
    except BadFile as error:
        assert 1 <= error.line <= text.count("\n") + 3
    else:
        assert json.loads(json.dumps(frontmatter, allow_nan=False)) == frontmatter
