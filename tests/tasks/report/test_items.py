"""The item browser, in the report's file and through `view`."""

import random
import re

import httpx
import pytest
from playwright.sync_api import expect

import equipoise
from equipoise.errors import InputError
from equipoise.flows.runs import stored_run
from equipoise.flows.view import viewing
from equipoise.tasks.analysis.stored import stored_results
from equipoise.tasks.report import items
from equipoise.tasks.report.dossier import run_dossier
from equipoise.tasks.report.write import Report
from tests.provider import Say, error
from tests.support import edit, exported, run_plain, start, write_study
from tests.tasks.report.test_report import HOSTILE
from tests.tasks.score.test_judges import judged_study


def number_in(call):
    return int(re.search(r"\d+", call.text)[0])


def facts(unit):
    listed = unit.locator("> dl")
    return dict(zip(listed.locator("dt").all_inner_texts(), listed.locator("dd").all_inner_texts(), strict=True))


def test_any_of_1500_items_is_found_and_so_are_exactly_one_arms_failures(tmp_path, provider, request):
    def answer(call):
        number, hinted = number_in(call), "HINT" in call.text
        return (
            Say("So", finish="length") if number % (31 if hinted else 200) == 7 else f"Answer: {number % 3} w{number}x"
        )

    provider.answer = answer
    folder = write_study(tmp_path / "s", provider.url, dispatch="concurrency = 64", top='breakdown = ["topic"]')
    rows = (f"q{n},Question {n}?,1,t{n % 2}\n" for n in range(1500))
    (folder / "items.csv").write_text("id,question,answer,topic\n" + "".join(rows))
    edit(folder, '[score]\nkind = "exact"', '[arms.c]\nhint = " C"\n[arms.d]\nhint = " D"\n[score]\nkind = "number"')
    edit(folder, "[rules]", f'[seats.other]\nbase_url = "{provider.url}"\nmodel = "other"\nsimulated = true\n[rules]')
    assert run_plain(folder)["verification"]["verified"]
    page = request.getfixturevalue("chromium").new_page()
    page.goto((folder / "runs/1/report.html").as_uri())
    count, titles = page.locator("#count"), page.locator("#found h3 a")
    expect(count).to_contain_text("12,000 units in 1,500 items")
    for words, item in (("q1", "q1"), ("Q1499", "q1499"), ("w1234x", "q1234"), ("question 800? d", "q800")):
        page.fill("#search", words)
        expect(titles.first).to_have_text(item)
    titles.first.click()
    page.reload()
    expect(count).to_have_text("8 units in 1 item.")
    unit = page.locator(".unit").nth(2)
    assert facts(unit) == {"expected": "1", "read as": "2", "score": "0"}
    unit.locator("summary").click()
    expect(unit).to_contain_text("Question 800? HINT")

    page.locator("[name=arm]").select_option("hinted")
    page.locator("[name=outcome]").select_option("model failure")
    failed = [unit["item"] for unit in exported(folder) if (unit["arm"], unit["outcome"]) == ("hinted", "failed")]
    expect(count).to_contain_text(f"{len(failed)} units in {len(set(failed))} items")
    page.click("#more")
    expect(titles).to_have_count(49)
    assert set(titles.all_inner_texts()) == set(failed)
    assert set(page.locator(".unit b").all_inner_texts()) == {"hinted"}
    assert facts(page.locator(".unit").first)["cause"] == "the output cap cut it off"
    page.locator("[name=category]").select_option("topic: t0")
    page.locator("[name=cause]").select_option("cut off")
    expect(count).to_contain_text("48 units in 24 items.")


def test_view_shows_a_judges_reasons_and_keeps_text_as_text(tmp_path, provider, request):
    folder = judged_study(tmp_path / "s", provider, lambda number, reply: f"{HOSTILE}\nScore: 1" if number else "Hm.")
    edit(folder / "items.csv", "q1,", '"<b>#%""1</b>",')
    with pytest.raises(InputError, match="no run has finished"), viewing(folder):
        pass
    run_plain(folder)
    (folder / "runs/1/report.html").unlink()
    with start("view", folder) as process:
        try:
            link = process.stdout.readline().split()[1]
            page = request.getfixturevalue("chromium").new_page()
            page.goto(link)
            page.get_by_role("link", name='<b>#%"1</b>').click()
            expect(page.locator("#count")).to_have_text("2 units in 1 item.")
            assert facts(page.locator(".unit").first)["judge"] == f"{HOSTILE}\nScore: 1"
            page.locator("[name=outcome]").select_option("not graded")
            expect(page.locator("#found h3 a")).to_have_text(["q0"])
            assert page.evaluate("window.pwned") is None
            root = link.partition("/runs")[0]
            codes = [httpx.get(root + path).status_code for path in ("/", "/study.toml", "/runs/ledger.sqlite")]
            assert codes == [200, 404, 404]
        finally:
            process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "")


def test_past_its_budget_the_file_says_so_and_keeps_failures_and_disagreements(tmp_path, provider, monkeypatch):
    def answer(call):
        number, noise = number_in(call), random.Random(call.text).randbytes(1000).hex()
        return error(500) if number == 38 else f"{'no' if number == 39 and 'HINT' in call.text else 'yes'} {noise}"

    provider.answer = answer
    edit(folder := write_study(tmp_path / "s", provider.url, items=40), '"exact"', '"contains"')
    run_plain(folder)
    monkeypatch.setattr(items, "CHUNK_CHARACTERS", 1)
    with stored_run(folder) as (run, _):
        dossier = run_dossier(run, stored_results(run), None)
        held = items.pack_items(dossier, 12_000)
        page = Report(dossier).page(12_000)
        order = [item["id"] for item in items._Browser(dossier).items(len)]
    assert (order[:2], held.held, sum(map(len, held.chunks)) <= 12_000) == (["q38", "q39"], 4, True)
    assert "This file holds 4 of the 40 items" in page
    assert "This file holds" not in (folder / equipoise.status(folder)["report"]).read_text()


def test_a_cut_table_of_dead_calls_says_so(tmp_path, provider, monkeypatch):
    provider.answer = lambda call: error(500) if call.nth == 1 and number_in(call) < 2 else "yes"
    monkeypatch.setattr("equipoise.tasks.report.write.MOST_ROWS", 3)
    run_plain(folder := write_study(tmp_path / "s", provider.url))
    assert "These are the first 3." in (folder / "runs/1/report.md").read_text()
