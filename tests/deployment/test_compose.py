"""As much of docker-compose.yml as can be checked with no Docker engine."""

import asyncio
import json
import os
import re
import subprocess
import uuid

import pytest
import yaml
from temporalio.client import Client

from rowan_temporal.hosting.binary import find_temporal
from rowan_temporal.hosting.embedded import DYNAMIC_CONFIG, SERVER_ENV
from tests.deployment.support import ROOT, program
from tests.support import ask, make_agent


@pytest.fixture(scope="module")
def services():
    command = [program(os.environ.get("ROWAN_TEST_COMPOSE", "docker-compose")), "config", "--format", "json"]
    env = {**os.environ, "POSTGRES_PASSWORD": "chosen"}
    return json.loads(subprocess.run(command, cwd=ROOT, env=env, check=True, capture_output=True).stdout)["services"]


def test_images_are_pinned_ports_are_on_loopback_and_mounted_files_exist(services):
    for name, service in services.items():
        assert name == "worker" or re.search(r":\d+\.\d+", service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(os.path.exists(v["source"]) for v in service.get("volumes", ()) if v["type"] == "bind")


def test_workers_scale_get_time_to_drain_and_share_the_password(services):
    worker = services["worker"]
    assert not {"ports", "container_name"} & worker.keys()
    assert int(worker["stop_grace_period"].removesuffix("s")) >= int(worker["environment"]["ROWAN_GRACE"]) + 10
    assert ":chosen@postgres" in worker["environment"]["ROWAN_STORE"]
    readers = {"postgres": "POSTGRES_PASSWORD", "temporal": "POSTGRES_PWD", "temporal-schema": "SQL_PASSWORD"}
    assert {services[name]["environment"][variable] for name, variable in readers.items()} == {"chosen"}


def test_the_workers_say_that_their_container_is_what_confines_commands(services):
    assert services["worker"]["environment"]["ROWAN_SANDBOX"] == "none"


def test_the_image_copies_exactly_what_the_build_context_holds():
    lines = [line.split() for line in (ROOT / "Dockerfile").read_text().splitlines()]
    copied = {name for words in lines if words[:1] == ["COPY"] for name in words[1:-1]}
    assert copied == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / name).exists() for name in copied)


def test_the_cluster_is_tuned_as_the_embedded_server_is():
    deployed = yaml.safe_load((ROOT / "deploy/dynamic-config.yaml").read_text())
    embedded = dict(setting.split("=") for setting in DYNAMIC_CONFIG)
    assert deployed == {key: [{"value": json.loads(value)}] for key, value in embedded.items()}


async def test_the_namespace_job_can_repeat_and_makes_runs_searchable(temporal_server, open_runtime, model, tmp_path):
    (tmp_path / "temporal").symlink_to(await find_temporal())
    namespace = uuid.uuid4().hex
    env = {"TEMPORAL_ADDRESS": temporal_server.address, "TEMPORAL_NAMESPACE": namespace, "HOME": str(tmp_path)}
    env |= {**SERVER_ENV, "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    for _ in range(2):
        await asyncio.to_thread(subprocess.run, ["sh", ROOT / "deploy/namespace.sh"], env=env, check=True)

    runtime = await open_runtime(temporal=await Client.connect(temporal_server.address, namespace=namespace))
    model.add("found")
    agent = await make_agent(runtime, model)
    run, _ = await ask(runtime, agent)
    assert (await runtime.temporal.get_workflow_handle(run.id).describe()).search_attributes["RowanAgent"] == [agent]
