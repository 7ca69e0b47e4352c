"""The list of runs."""

from datetime import date, timedelta

import pytest
from playwright.async_api import expect

from retinue import Agent
from retinue.testing import Call, ScriptedModel
from tests.support.browser import shop

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_runs_are_filtered_paged_and_cancelled(site):
    agent, _ = shop(Call("refund", order="A", cents=1))
    app = await site.serve(agent, Agent(name="echo", model=ScriptedModel(["Hi."] * 50)))
    paused = await app.run("shop", "The oldest", conversation="Holds c7, and is not c7")
    for n in range(50):
        await app.run("echo", f"Number {n}", conversation=f"c{n}")
    page = await site.open("runs")
    listed = page.locator("tbody a")
    await expect(listed).to_have_count(50)
    await site.press("Older", "link")
    await expect(listed).to_have_text(["The oldest"])
    await page.get_by_label("Conversation").fill("c7")
    await page.keyboard.press("Enter")
    await expect(listed).to_have_text(["Number 7"])
    await page.get_by_label("Status").select_option("paused")
    await site.press("Clear the filters", "link")
    await expect(listed).to_have_count(50)
    await page.get_by_label("Agent").select_option("shop")
    await expect(listed).to_have_text(["The oldest"])
    await listed.click()
    await site.press("Cancel run")
    await expect(page.locator("h1 + .badge")).to_have_text("cancelled")
    await expect(page.get_by_role("article")).to_have_count(0)
    assert (await app.get(paused.run_id)).status == "cancelled"


async def test_after_a_handoff_the_agent_that_answered_is_named_and_can_be_filtered_by(site):
    billing = Agent(name="billing", model=ScriptedModel(["Paid."]))
    model = ScriptedModel([Call("transfer_to_billing"), "Hello."])
    app = await site.serve(Agent(name="triage", model=model, handoffs=[billing]))
    for text in ("My bill", "Hi"):
        await app.run("triage", text)
    page = await site.open("runs")
    await expect(page.locator("td:nth-child(3)")).to_have_text(["triage", "triage → billing"])
    await page.get_by_label("Agent").select_option("billing")
    await expect(page.locator("tbody a")).to_have_text(["My bill"])
    await site.press("My bill", "link")
    await expect(page.locator("h1")).to_have_text("triage → billing")
    await expect(page.locator("[data-kind=thread] .name")).to_have_text("triage → billing")


async def test_runs_are_found_by_their_words_their_day_and_part_of_a_conversations_name(site):
    app = await site.serve(Agent(name="echo", model=ScriptedModel(["A café.", "A bank."])))
    await app.run("echo", "Where is Zoë?", conversation="ticket-41")
    await app.run("echo", "Where is Bo?", conversation="mail-7")
    page = await site.open("runs")
    today = date.fromisoformat(await page.evaluate("new Date().toLocaleDateString('sv')"))
    both, before, after = (
        ["Where is Bo?", "Where is Zoë?"],
        today - timedelta(2),
        today + timedelta(2),
    )
    for label, value, found in [
        ("Search", "CAFE zoe", both[1:]),
        ("Search", "", both),
        ("Conversation", "Mail", both[:1]),
        ("Conversation", "", both),
        ("From", after, []),
        ("From", before, both),
        ("To", before, []),
    ]:
        await page.locator(f"label:has(> span:text-is('{label}')) input").fill(str(value))
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("Searching…")).to_have_count(0)
        await expect(page.locator("tbody a")).to_have_text(found)


@pytest.mark.parametrize("width", [800, 360])
async def test_long_names_leave_room_for_a_rows_link(site, width):
    agent = Agent(name="a" * 60, model=ScriptedModel(["Hi."]))
    await (await site.serve(agent)).run(agent, "A question of some length", owner="o" * 60)
    await site.page.set_viewport_size({"width": width, "height": 800})
    page = await site.open("runs")
    assert (await page.locator("td.fills").bounding_box())["width"] >= 120
