"""Creating, configuring, forking and deleting Agents."""

import asyncio
import os
from typing import Any

from ..control.configs import content_hash
from ..domain.callables import call
from ..domain.config import AgentConfig
from ..domain.errors import InvalidArgument
from ..domain.messages import Message
from ..domain.records import parse
from ..domain.runs import AgentRecord
from ..domain.values import checked_metadata, new_id, now
from ..providers import PROVIDERS, check_model, preload
from ..store.keys import Key
from .assembly import Assembly


class Agents:
    def __init__(self, assembly: Assembly) -> None:
        self._assembly, self._services = assembly, assembly.services
        self._records, self._configs = assembly.services.records, assembly.services.configs

    async def create(self, value: Any, idempotency_key: str | None, metadata: Any) -> str:
        agent_id, (config, request), metadata = new_id("agent"), self._checked(value), checked_metadata(metadata)
        key = Key.of("create_agent", idempotency_key, request, metadata)
        token, blob = await self._configs.file(agent_id, config, thin=self._assembly.executor is None)
        agent = AgentRecord(id=agent_id, metadata=metadata, created_at=now(), **self._fields(config, request, token))
        agent_id, token = await self._records.agents.create(agent, blob, key)
        self._configs.hold(agent_id, token, config)
        return agent_id

    async def configure(self, agent_id: str, value: Any, idempotency_key: str | None) -> None:
        config, request = self._checked(value)
        key = Key.of(f"configure {agent_id}", idempotency_key, request)
        token, blob = await self._configs.file(agent_id, config, thin=self._assembly.executor is None)
        token = await self._records.agents.configure(agent_id, self._fields(config, request, token), blob, key)
        self._configs.hold(agent_id, token, config)

    async def fork(self, agent_id: str, at: str | None, idempotency_key: str | None, metadata: Any) -> str:
        source = await self._records.agents.get(agent_id)
        if source.parent_id:
            raise InvalidArgument(f"{agent_id} is a sub-agent, which cannot be forked.")
        metadata = source.metadata if metadata is None else checked_metadata(metadata)
        conversation = _up_to(await self._records.messages.of(agent_id), at)
        fresh = {"id": new_id("agent"), "metadata": metadata, "created_at": now()}
        doubted = {call_id for message in conversation for call_id in message.doubts}
        findings = {call_id: text for call_id, text in source.findings.items() if at is None or call_id in doubted}
        fork = source.model_copy(update={**fresh, "findings": findings})
        key = Key.of(f"fork {agent_id}", idempotency_key, at, metadata)
        fork_id = await self._records.retention.fork(agent_id, fork, conversation, key)
        self._configs.copy(agent_id, fork_id)
        return fork_id

    async def delete(self, agent_id: str) -> None:
        for deleted in await self._records.retention.delete_agent(agent_id):
            self._configs.forget(deleted)
            await call(self._services.extensions.host.drop, deleted)

    def _checked(self, value: Any) -> tuple[AgentConfig, str]:
        """The configuration with its defaults, and a hash of what was asked for."""
        config = parse(AgentConfig, value, "configuration")
        request, executes = content_hash(config), self._assembly.executor is not None
        providers = self._services.extensions.providers
        for model in config.models:
            if executes or model.provider in PROVIDERS:  # Otherwise a worker's extension may add it.
                check_model(model, providers)
            row = providers.get(model.provider) or PROVIDERS.get(model.provider)
            if executes and (protocol := model.protocol or (row and row.protocol)):
                _warm(protocol)
        return config.model_copy(update={"cwd": self._checked_cwd(config.cwd)}), request

    def _checked_cwd(self, cwd: str | None) -> str | None:
        if cwd is None:
            return None
        if not cwd.strip():
            raise InvalidArgument('cwd is empty. Give a folder, such as ".", or leave it out.')
        if self._assembly.connection.server:
            folder = os.path.abspath(os.path.expanduser(cwd))
            if not os.path.isdir(folder):
                raise InvalidArgument(f"cwd must be a folder, and {folder} is not. Create it, or fix `cwd`.")
            return folder
        if not os.path.isabs(cwd) and self._assembly.executor is None:
            raise InvalidArgument("cwd must be an absolute path, since it is opened on a worker.")
        return os.path.abspath(cwd)

    def _fields(self, config: AgentConfig, request: str, token: str) -> dict[str, Any]:
        return {
            "identity": config.identity or request,
            "config_token": token,
            "definition": config.definition and config.definition.name,
            "task_queue": config.task_queue,
            "store_path": self._services.location.path if config.cwd else None,
        }


_warmed: set[str] = set()


def _warm(protocol: Any) -> None:
    """Start importing the model's SDK, which takes longer than anything else before the first token."""
    if protocol not in _warmed:
        _warmed.add(protocol)
        asyncio.get_running_loop().run_in_executor(None, preload, protocol).add_done_callback(
            lambda done: done.exception()
        )


def _up_to(messages: list[Message], at: str | None) -> list[Message]:
    """The conversation through one message and any results that it still needs."""
    ids = [message.id for message in messages]
    if at is not None and at not in ids:
        raise InvalidArgument(f"{at!r} is not the id of a message in this Agent's history().")
    end = len(ids) if at is None else ids.index(at) + 1
    while end < len(messages) and messages[end].role == "tool":
        end += 1
    if sum(len(m.tool_calls) - (m.role == "tool") for m in messages[:end]):
        raise InvalidArgument("That point of the conversation has tool calls still open. Fork at an earlier message.")
    return messages[:end]
