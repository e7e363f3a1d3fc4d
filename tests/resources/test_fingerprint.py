import functools
import os
import runpy
import subprocess
import sys

import pytest

from rowan_temporal.resources.files import import_file
from rowan_temporal.resources.fingerprint import fingerprint

SOURCE = """
import asyncio, functools
from dataclasses import dataclass
from pydantic import BaseModel

AMOUNT = 5
LIMITS = {"day": 1}
LIMITS["week"] = 7
LIMITS.update(month=30)
result = "unrelated"
if AMOUNT > 1:
    MODE = "large"

class Order(BaseModel):
    item: "Item"

@dataclass
class Item:
    size: int = 2

def helper(n):
    return helper(n - 1) if n else AMOUNT * 100

def logged(fn):
    @functools.wraps(fn)
    async def wrapper(ctx):
        return await fn(ctx), "logged"
    return wrapper

def unrelated():
    return "nothing"

@logged
async def run(ctx):
    result = [helper(1), LIMITS, MODE, Order, {"a", "b", "c"}]
    await asyncio.sleep(0)
    return result

def closure(cents):
    async def run(ctx):
        nonlocal cents
        return cents + AMOUNT
    return run

class Base:
    def fee(self):
        return 11

@dataclass
class Refund(Base):
    cents: object
    async def __call__(self, ctx):
        return self.cents + self.fee()

if __name__ == "__main__":
    from rowan_temporal.resources.fingerprint import fingerprint
    asyncio.run(run(None))
    print(fingerprint(run), fingerprint(closure({"x", "y", "z"})), fingerprint(Refund(1)))
"""


@pytest.fixture
def load(tmp_path):
    def load(old="", new=""):
        assert old in SOURCE
        (tmp_path / "phase.py").write_text(SOURCE.replace(old, new))
        return import_file(tmp_path / "phase.py")

    return load


@pytest.mark.parametrize(
    "edit",
    [
        ("sleep(0)", "sleep(1)"),
        ("AMOUNT = 5", "AMOUNT = 5000"),
        ("* 100", "* 10"),
        ("= 7", "= 8"),
        ("month=30", "month=31"),
        ("AMOUNT > 1", "AMOUNT > 2"),
        ("size: int = 2", "size: int = 3"),
        ('"logged"', '"traced"'),
        ("import asyncio, functools", "import anyio as asyncio, functools"),
    ],
)
def test_an_edit_to_anything_that_the_function_uses_changes_it(load, edit):
    before, after = load(), load(*edit)
    assert fingerprint(before.run) != fingerprint(after.run)


@pytest.mark.parametrize(
    "edit",
    [
        ("AMOUNT = 5", "# In dollars.\n\nAMOUNT = (\n    5\n)"),
        ('"logged"', "'logged'"),
        ('"nothing"', '"something"'),
        ('"unrelated"', '"shadowed by a local"'),
        ("import asyncio, functools", "import functools\nimport json\nimport asyncio"),
        ("run(None)", "run(1)"),
    ],
)
def test_comments_formatting_and_unrelated_code_do_not_change_it(load, edit):
    assert fingerprint(load().run) == fingerprint(load(*edit).run)


def test_it_is_the_same_in_another_process_and_folder_and_as_main(load, tmp_path):
    module = load()
    (script := tmp_path / "app.py").write_text(SOURCE)
    printed = subprocess.check_output([sys.executable, script], text=True, env=os.environ | {"PYTHONHASHSEED": "1"})
    assert printed.split() == list(map(fingerprint, [module.run, module.closure({"z", "y", "x"}), module.Refund(1)]))


def test_it_describes_the_loaded_code_after_the_file_is_edited(load):
    expected = fingerprint(load().run)
    loaded = load()
    load("AMOUNT = 5", "AMOUNT = 5000")
    assert fingerprint(loaded.run) == expected


def test_an_ordinary_module_that_was_edited_after_its_import_is_not_taken_for_the_new_code(tmp_path):
    (path := tmp_path / "app.py").write_text("async def run(ctx):\n    return 5\n")
    old = runpy.run_path(str(path))["run"]
    path.write_text("async def run(ctx):\n    return 5000\n")
    assert fingerprint(old) != fingerprint(runpy.run_path(str(path))["run"])


@pytest.mark.parametrize(
    "bind",
    [
        lambda module, cents: module.closure(cents),
        lambda module, cents: module.closure({"cents": [cents]}),
        lambda module, cents: functools.partial(module.run, cents=cents),
        lambda module, cents: module.Refund(cents),
        lambda module, cents: module.Refund(cents).__call__,
        lambda module, cents: module.logged(module.closure(module.Item(cents))),
        lambda module, cents: functools.cache(module.closure(cents)),
    ],
)
def test_values_bound_to_the_function_count(load, bind):
    assert fingerprint(bind(load(), 5)) == fingerprint(bind(load(), 5)) != fingerprint(bind(load(), 5000))


def test_a_callable_object_covers_the_methods_it_inherits(load):
    assert fingerprint(load().Refund(1)) != fingerprint(load("return 11", "return 12").Refund(1))


def test_a_function_keeps_its_fingerprint_as_a_list_that_it_captured_grows(load):
    calls = []
    run = load().closure(calls)
    before = fingerprint(run)
    calls.append(calls)
    assert fingerprint(run) == before == fingerprint(load().closure(calls))


def test_code_without_source_is_known_by_its_bytecode():
    def of(source):
        namespace = {"__name__": "typed_in"}
        exec(source, namespace)
        return fingerprint(namespace["run"]), fingerprint(namespace["Refund"](1))

    assert of(SOURCE) == of("\n\n" + SOURCE)
    assert of(SOURCE)[0] != of(SOURCE.replace("AMOUNT = 5", "AMOUNT = 6"))[0]
    assert of(SOURCE)[1] != of(SOURCE.replace("return 11", "return 12"))[1]
