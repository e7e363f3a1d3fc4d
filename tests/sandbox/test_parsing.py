import os
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from rowan_temporal.sandbox import git
from rowan_temporal.sandbox.paths import follow

PATHS = st.lists(st.sampled_from(["a", "b", "c", "folder", "..", "."]), min_size=1, max_size=4).map("/".join)
TEXT = st.text(st.sampled_from("ab \t\"\\#;[]=.é'"), min_size=1, max_size=8)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.dictionaries(st.sampled_from(["a", "b", "folder/a", "folder/c"]), PATHS), PATHS)
def test_a_path_is_followed_to_where_the_kernel_goes(links, path):
    with tempfile.TemporaryDirectory() as root:
        Path(root, "folder").mkdir()
        for name, target in links.items():
            Path(root, name).symlink_to(target)
        if os.path.exists(f"{root}/{path}"):
            route = follow(f"{root}/{path}")
            assert os.path.samefile(route.real, f"{root}/{path}") and route.real == os.path.realpath(route.real)
            assert all(os.readlink(link) == target for link, target in route.links.items())


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(TEXT, st.lists(TEXT, max_size=3).map("\n".join))
def test_git_reads_back_exactly_the_settings_that_were_written(branch, value):
    written = [("user.name", value), (f"branch.{branch}.remote", value)]
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(git.config_text(written))
        file.flush()
        assert git.own_settings(file.name) == written
