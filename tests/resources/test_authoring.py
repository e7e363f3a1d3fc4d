import datetime
import subprocess
import sys

import pytest

from rowan_temporal.authoring import normalize_definition_metadata


def test_known_keys_stay_fields_and_the_rest_become_flat_metadata():
    frontmatter = {"name": "a", "Tools": ["read"], "target": "b", "maxTurns": 3, "metadata": {"team": {"id": 1}}}
    definition = normalize_definition_metadata("agent-definition", frontmatter)
    assert definition.fields == {"name": "a", "tools": ["read"]}
    assert definition.metadata == {"target": "b", "maxTurns": 3, "team": {"id": 1}}
    assert definition.problems == []
    assert normalize_definition_metadata("phase", frontmatter).fields["target"] == "b"
    assert "metadata" in frontmatter


@pytest.mark.parametrize(
    ("frontmatter", "code"),
    [
        ({"metadata": ["a"]}, "metadata_not_mapping"),
        ("text", "metadata_not_mapping"),
        ({"color": "red", "metadata": {"color": "blue"}}, "duplicate_key"),
        ({"tools": [], "Tools": ["bash"]}, "duplicate_key"),
        ({"metadata": {"tools": ["read"]}}, "known_key_in_metadata"),
    ],
)
def test_an_ambiguous_frontmatter_has_a_fatal_problem(frontmatter, code):
    assert [(p.code, p.fatal) for p in normalize_definition_metadata("phase", frontmatter).problems] == [(code, True)]


def test_values_that_are_not_json_are_dropped_and_reported():
    cycle = []
    cycle.append(cycle)
    bad = {"when": datetime.date(2026, 1, 2), "nan": [float("nan")], "cycle": cycle, "keys": {1: 2}, 7: "x"}
    result = normalize_definition_metadata("phase", {**bad, "kept": None})
    assert result.metadata == {"kept": None}
    assert [(p.key, p.code, p.fatal) for p in result.problems] == [(str(key), "non_json_value", False) for key in bad]


def test_an_unknown_kind_is_reported_and_not_raised():
    assert [p.code for p in normalize_definition_metadata("skill", {}).problems] == ["unknown_kind"]


def test_importing_it_loads_no_temporal_database_or_provider_package():
    program = "import sys, rowan_temporal.authoring; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"temporalio", "sqlalchemy", "aiosqlite", "openai", "anthropic"} & set(loaded)
