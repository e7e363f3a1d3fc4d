"""The Temporal UI tells a Run's story, and can answer it."""

import asyncio
import json
import os
import re
from urllib.parse import quote

import pytest
from markdown_it import MarkdownIt
from playwright.async_api import async_playwright, expect
from temporalio.api.sdk.v1 import WorkflowMetadata

from rowan_temporal import AgentRuntime, Phase
from rowan_temporal.testing import Call, HttpError, TemporalServer
from rowan_temporal.workflows.display import label
from tests.cli.shell import Shell
from tests.deployment.support import create, program
from tests.support import ask, events_of, histories, make_agent, until
from worker import bootstrap

PATIENCE_MS = 60_000
MARKUP = "**bold** ![x](/x.png) <img src=x> `a` [link](/y)\n\n# heading"


@pytest.fixture
async def page():
    chromium = program("chromium")
    offline = ["--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    expect.set_options(timeout=PATIENCE_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=offline, timeout=PATIENCE_MS)
        page = await browser.new_page(viewport={"width": 1500, "height": 1000}, reduced_motion="reduce")
        page.set_default_timeout(PATIENCE_MS)
        yield page
        await browser.close()


async def send_answer(page, answer):
    await page.get_by_role("button", name="More Actions").click()
    await page.get_by_role("menuitem", name="Send a Signal").click()
    dialog = page.get_by_role("dialog", name="Send a Signal")
    await dialog.get_by_role("button", name="Select a signal").click()
    await page.get_by_role("option", name="respond_interaction").click()
    await dialog.locator(".cm-content").fill(answer)
    await dialog.get_by_role("button", name="Submit").click()


async def test_an_operator_finds_a_waiting_run_reads_it_and_approves_it(page, store, model, payments):
    with TemporalServer(ui=True) as server:
        async with await AgentRuntime.init(store, server.address, bootstrap=bootstrap) as runtime:
            model.add(Call("refund", order_id=MARKUP, cents=500), HttpError(400, "out of credit"))
            run, _ = await ask(runtime, await create(runtime, model, "support"))
            waiting = "RowanState='input_required' AND RowanDefinition='support'"

            async def indexed():
                return (await runtime.temporal.count_workflows(waiting)).count

            await until(indexed)
            await page.goto(f"{server.ui_url}/namespaces/default/workflows?query={quote(waiting)}")
            await page.get_by_role("link", name=run.id).click()
            await expect(page.get_by_text("tool refund").first).to_be_visible()
            await expect(page.get_by_text("model scripted").first).to_be_visible()

            await page.get_by_role("tab", name="Queries").click()
            await page.get_by_role("button", name="Run Query").click()
            await expect(page.get_by_text('"tool refund"')).to_be_visible()

            await page.get_by_role("tab", name="User Metadata").click()
            details = page.frame_locator("#user-metadata-current-details")
            await expect(details.get_by_text("Allow refund")).to_contain_text("**bold** ![x](/x.png) <img src=x>")
            assert await details.locator("img, a, h1").count() == 0
            await send_answer(page, await details.locator("code", has_text="interaction_id").inner_text())

            assert [event.input for event in await events_of(run, "interaction_resolved")] == [True]
            assert len(payments.refunds) == 1
            await histories(runtime, run)
            await page.goto(page.url.replace("user-metadata", "timeline"))
            await expect(page.get_by_text("Failed", exact=True).first).to_be_visible()
            await expect(page.get_by_text("out of credit").first).to_be_visible()


async def test_on_the_embedded_server_the_owner_answers_with_what_the_command_prints(page, model, tmp_path):
    rowan = Shell(tmp_path, {**os.environ, "ROWAN_STORE": str(tmp_path / ".rowan/rowan.db")})
    async with await AgentRuntime.init(rowan.env["ROWAN_STORE"]) as runtime:
        model.add(Call("write", path="a", content="approved"), "Written.")
        agent = await runtime.create_agent({"model": model.config(), "cwd": tmp_path, "approve": ["write"]})
        run, _ = await ask(runtime, agent)
        with rowan.stack:
            ui = rowan.start("ui", run.id)
            url = await asyncio.to_thread(ui.stdout.readline)
            yes = await asyncio.to_thread(next, (line for line in ui.stderr if line.startswith("  yes: ")))
        signal = json.loads(yes.removeprefix("  yes: "))

        await page.goto(url.strip())
        await page.get_by_role("tab", name="User Metadata").click()
        details = page.frame_locator("#user-metadata-current-details")
        await expect(details.get_by_text("also needs the")).to_contain_text(f"rowan show {run.id}")
        await expect(details.locator("body")).not_to_contain_text(signal["code"])
        await send_answer(page, json.dumps(signal))
        assert (await events_of(run))[-1].to_state == "completed"
    assert (tmp_path / "a").read_text() == "approved"


async def test_the_details_say_how_to_answer_what_was_cut_and_what_was_refused(runtime, model):
    async def work(ctx):
        return str(await ctx.interaction.ask(kind="permission", prompt="rm " + "x" * 500, id="a`b"))

    async def details(containing):
        text = (await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)).current_details
        return text if containing in text else None

    run, _ = await ask(runtime, await make_agent(runtime, model, phases=[Phase(name="work", run=work)], entry="work"))
    handle = runtime.temporal.get_workflow_handle(run.id)
    text = await until(lambda: details("input_required"))
    assert "x…`" in text
    assert f"rowan show {run.id}" in text
    assert (await handle.query("status"))["interaction_ids"] == ["a`b"]

    example = json.loads(re.search(r"`(\{.*\})`", text)[1])
    await handle.signal("respond_interaction", {**example, "input": "yes"})
    await until(lambda: details("Refused answer"))
    await handle.signal("respond_interaction", example)
    assert (await events_of(run))[-1].outcome.message == "True"


async def test_cancelling_or_terminating_the_workflow_ends_the_run(runtime, model):
    async def work(ctx):
        await ctx.interaction.ask(prompt="?")

    agent = await make_agent(runtime, model, phases=[Phase(name="work", run=work)], entry="work")
    for action, state in (("cancel", "cancelled"), ("terminate", "failed")):
        run, _ = await ask(runtime, agent)
        await getattr(runtime.temporal.get_workflow_handle(run.id), action)()
        assert (await events_of(run))[-1].to_state == state


@pytest.mark.parametrize("name", [MARKUP, "a-_b_-c", "__x__", "www.example.com", "http://127.0.0.1", "a@b.co", "`", ""])
def test_markup_in_a_name_is_shown_as_code(name):
    (inline,) = MarkdownIt().parseInline(label("tool", name))
    assert [token.type for token in inline.children] == ["text", "code_inline"]


@pytest.mark.parametrize("name", ["refund", "gpt-4.1", "mcp__files__read", "meta/llama3:8b"])
def test_an_ordinary_name_is_shown_as_it_is(name):
    assert label("tool", name) == f"tool {name}"
