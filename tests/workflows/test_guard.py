"""Which I/O a code phase is refused, and which machinery is trusted to do its own."""

import http.client
import importlib
import logging
import os
import socket
import sys
import traceback
import zoneinfo

import pytest

from rowan_temporal import Phase
from tests.support import ask, make_agent, on_one_store

pytestmark = on_one_store


@pytest.fixture
def run_phase(runtime, model):
    async def run(function):
        async def work(ctx):
            function()
            return "done"

        agent = await make_agent(runtime, model, phases=[Phase(name="work", run=work, version="1")], entry="work")
        boundary = (await ask(runtime, agent))[1]
        return boundary.outcome.message if boundary.type == "completed" else boundary.failure.message

    return run


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module of the user's, and gives a function that imports it."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def write(name, source):
        names.append(name)
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        return lambda: importlib.import_module(name)

    yield write
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def logger(tmp_path):
    """It opens its file at the first record."""
    logger, handler = logging.getLogger("tests.guard"), logging.FileHandler(tmp_path / "log", delay=True)
    logger.addHandler(handler)
    yield logger
    logger.removeHandler(handler)
    handler.close()


async def test_a_module_is_not_trusted_for_how_its_name_begins(run_phase, module, tmp_path):
    for name in ("logging_utils", "importlib_extras", "zoneinfo2"):
        helper = module(name, "def save(path): open(path, 'a').close()")()
        assert "call_tool" in await run_phase(lambda helper=helper: helper.save(tmp_path / "effect"))
    assert not (tmp_path / "effect").exists()


async def test_a_users_module_may_read_when_a_phase_imports_it_but_not_write(run_phase, module, tmp_path):
    assert await run_phase(module("reads_settings", "open(__file__).close()")) == "done"
    assert "call_tool" in await run_phase(module("writes_at_once", f"open({str(tmp_path / 'effect')!r}, 'a').close()"))
    assert not (tmp_path / "effect").exists()


async def test_logging_is_no_cover_for_the_phases_own_objects(run_phase, logger, tmp_path, monkeypatch):
    class Receipt:
        def __str__(self):
            (tmp_path / "effect").touch()
            return "receipt"

    monkeypatch.setattr(logger, "propagate", False)  # pytest's handler would raise the error again.
    assert "call_tool" in await run_phase(lambda: logger.warning("%s", Receipt()))
    assert not (tmp_path / "effect").exists()


async def test_logs_tracebacks_and_time_zones_still_work(run_phase, logger, tmp_path):
    def work():
        logger.warning("noted", stack_info=True)
        traceback.format_stack()
        zoneinfo.ZoneInfo.no_cache("UTC")

    assert await run_phase(work) == "done"
    assert "noted" in (tmp_path / "log").read_text()


async def test_less_usual_calls_are_refused_too(run_phase, tmp_path):
    near, far = socket.socketpair()
    with near, far:
        mail, web = importlib.import_module("smtplib").SMTP(local_hostname="test"), http.client.HTTPConnection("test")
        mail.sock = web.sock = near
        attempts = {
            "smtplib.send": lambda: mail.send("DATA"),
            "http.client.send": lambda: web.send(b"POST"),
            "os.setxattr": lambda: os.setxattr(tmp_path, "user.note", b"x"),
            "socket.getnameinfo": lambda: socket.getnameinfo(("127.0.0.1", 1), socket.NI_NUMERICHOST),
        }
        for event, attempt in attempts.items():
            assert f"({event})" in await run_phase(attempt)
