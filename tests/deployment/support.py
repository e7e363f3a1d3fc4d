"""What the tests of the deployment share."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from rowan_temporal.testing import Call

ROOT = Path(__file__).parents[2]
REFUND = Call("refund", order_id="A1", cents=500)


def program(name):
    """CI installs every program, so there a missing one is a failure."""
    if found := shutil.which(name):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed.")


async def create(runtime, model, name, metadata=None, **config):
    """An Agent of one of worker.py's definitions."""
    view = {"agents": ["app"], "tools": ["app"], "phases": [] if name == "support" else [name]}
    config = {"model": model.config(), "definition": name, "resource_view": view, **config}
    return await runtime.create_agent(config, metadata=metadata)


async def answer(run, value):
    (question,) = (await run.wait()).interactions
    await run.respond_interaction(question.id, value)
    return await run.wait()


def self_signed(folder, name):
    """The paths of a new certificate and its key. `name` is such as DNS:localhost or IP:127.0.0.1."""
    cert, key, config = folder / "cert.pem", folder / "key.pem", folder / "openssl.cnf"
    config.write_text("[req]\ndistinguished_name = name\n[name]\n")
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name.partition(':')[2]} -addext subjectAltName={name}"
    command = [program("openssl"), *request.split(), "-config", config, "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key
