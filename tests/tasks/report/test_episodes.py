"""Transcripts in the item browser. All replies are simulated."""

import json

from playwright.sync_api import expect

from equipoise.flows.view import viewing
from tests.provider import Say, error
from tests.support import edit, page_text, run_plain
from tests.tasks.dispatch.proxy.test_proxy import KEY, own_agent
from tests.tasks.episodes.test_agent import TEA, results_in, scripted, shop_study
from tests.tasks.report.test_report import HOSTILE

ASKS_TWICE = 'def answer(messages, params):\n    return ask("Check: " + ask("Think. " + str(params["stream"])))\n'


def test_two_arms_stand_side_by_side_from_the_step_where_they_part(tmp_path, provider, request):
    plain = scripted([TEA], [TEA])
    hinted = scripted([TEA], [("misbehave", {"how": "raise"})], [("add", {"title": HOSTILE})])
    provider.answer = lambda call: (hinted if "HINT" in call.text else plain)(call)
    folder = shop_study(tmp_path, provider.url, items=1)
    edit(folder, '[[contrasts]]\nname = "hint"\ntreatment = "hinted"\ncontrol = "plain"', "")
    run_plain(folder)
    page = request.getfixturevalue("chromium").new_page()
    page.goto((folder / "runs/1/report.html").as_uri() + "#item=q0")
    page.get_by_text("Episodes, side by side").click()
    expect(page.locator(".parting")).to_have_text("hinted and plain part at step 2.")
    apart = page.locator(".parting ~ .step")
    assert apart.first.locator("h5").all_inner_texts() == ["Step 2 · hinted: $0.000020", "Step 2 · plain: $0.000020"]
    expect(apart.first.locator(".error")).to_contain_text("no such thing")
    assert json.loads(apart.nth(1).locator(".call pre").inner_text()) == {"title": HOSTILE}
    expect(apart.last).to_contain_text('{"owner": "q0", "tea": 2}')
    assert (page.locator("#found img").count(), page.evaluate("window.pwned")) == (0, None)
    page.get_by_text("the 1 step that they share").click()
    expect(page.locator(".episodes details .call")).to_have_text('calls add{"title": "tea"}')

    page.get_by_label("Left arm").select_option("plain")
    expect(page.locator(".step h5")).to_have_text(["Opening", *(f"Step {n} · $0.000020" for n in (1, 2, 3)), "End"])
    page.fill("#search", "no such thing")
    page.locator("[name=arm]").select_option("hinted")
    expect(page.locator("#count")).to_have_text("1 unit in 1 item.")
    expect(page.locator(".episodes summary").first).to_have_text("Episode of hinted, 4 steps")
    page.locator("[name=arm]").select_option("plain")
    expect(page.locator("#count")).to_have_text("0 units in 0 items.")


def test_the_transcript_of_a_dropped_episode_ends_with_what_the_model_never_answered(tmp_path, provider):
    too_long = error(400, code="context_length_exceeded")
    provider.answer = lambda call: too_long if results_in(call) else Say(None, TEA)
    run_plain(folder := shop_study(tmp_path, provider.url))
    shown = page_text(folder / "runs/1/report.html")
    assert '{"calls":1}' in shown and "The episode broke off here" in shown


def test_view_shows_the_calls_of_a_program_behind_the_proxy(tmp_path, provider, request, monkeypatch):
    monkeypatch.setenv("REAL_KEY", KEY)
    provider.answer = lambda call: "yes" if "Check" in call.text else HOSTILE
    run_plain(folder := own_agent(tmp_path, provider.url, ASKS_TWICE, items=1))
    with viewing(folder) as link:
        page = request.getfixturevalue("chromium").new_page()
        page.goto(link)
        page.get_by_text("Episodes, side by side").click()
        expect(page.locator(".episodes p")).to_have_text("hinted and plain take the same steps.")
        said = ["Think. True", "Think. False", HOSTILE, f"Check: {HOSTILE}", "yes"]
        assert page.locator(".line pre").all_inner_texts() == said
        expect(page.locator(".step h5").last).to_have_text("Step 2 · hinted: $0.000020 · plain: $0.000020")
