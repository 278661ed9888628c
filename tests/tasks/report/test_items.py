"""The report, its item browser and the history in a real browser, as files and through `view`. Replies are simulated.

One study of two runs serves nearly all of these, at a desktop's width and a phone's.
"""

import base64
import csv
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

import equipoise
from equipoise.errors import InputError
from equipoise.flows.runs import stored_run
from equipoise.flows.view import viewing
from equipoise.tasks.analysis.status import stored_results
from equipoise.tasks.report import items
from equipoise.tasks.report.dossier import run_dossier
from equipoise.tasks.report.write import Report
from tests import servers
from tests.provider import Provider, Say, error
from tests.support import edit, run_plain, start, write_study
from tests.tasks.report.test_report import HOSTILE
from tests.tasks.score.test_judges import judged_study

LONG = "hinted_with_a_very_long_name_that_says_all_about_the_prompt_v2"
QUESTIONS = [f"Question {n}?" for n in range(60)]
QUESTIONS[50:55] = [
    "Question 50:  Janet’s ducks lay   16 eggs.\nHow many don't hatch?",
    'Question 51: is the "café" at 1,000 m (or $5) [open]?',
    "Question 52: 北京是首都吗",
    r"Question 53: does \frac{1}{2} \neq 0.5?",
    "Question 54? Question 5? Or not?",
]
CLAIMS = f"""claim = "no-worse"
margin = 0.05
[[contrasts]]
name = "tokens"
treatment = "{LONG}"
control = "plain"
measure = "output_tokens"
claim = "no-worse"
margin = 15
[monitor]
baseline = 1
"""


def number_in(call):
    return int(re.search(r"\d+", call.text)[0])


def replies(right_below):
    """Both arms are right on the first items. The hint spoils the odd ones, and on one seat some calls fail."""

    def answer(call):
        number, hinted = number_in(call), "HINT" in call.text
        if hinted and call.body["model"] == "other" and number % 10 in (3, 7):
            return error(500) if number in (3, 13) else Say("So", finish="length")
        is_right = number < right_below and not (hinted and number % 2)
        return HOSTILE if number == 59 else f"{'yes' if is_right else 'no'}, w{number}x"

    return answer


def write_two_runs(folder, provider):
    write_study(folder, provider.url, top='breakdown = ["topic"]', dispatch="concurrency = 64", more=CLAIMS)
    with (folder / "items.csv").open("w", newline="") as file:
        rows = ([f"q{n}", text, "yes", "odd" if n % 2 else "even", f"src{n}z"] for n, text in enumerate(QUESTIONS))
        csv.writer(file).writerows([["id", "question", "answer", "topic", "unsent"], *rows])
    edit(folder, "arms.hinted", f"arms.{LONG}")
    edit(folder, '"hinted"', f'"{LONG}"')
    edit(folder, '"exact"', '"contains"')
    other = f'base_url = "{provider.url}"\nmodel = "other"\nparams = {{ max_tokens = 20 }}'
    other += "\nprice = { input = 1, output = 2 }"
    edit(folder, "[rules]", f"[seats.other]\n{other}\n[rules]")
    for right_below in (50, 22):
        provider.answer = replies(right_below)
        assert run_plain(folder, new=True)["verification"]["verified"]
    return folder


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    home = tmp_path_factory.mktemp("report")
    with closing(Provider()) as provider:
        folder = write_two_runs(home / "s", provider)
        judged = judged_study(home / "j", provider, lambda number, reply: f"{HOSTILE}\nScore: 1" if number else "Hm.")
        edit(judged / "items.csv", "q1,", '"<b>#%""1&a=+</b>",')
        run_plain(judged)
        edit(turns := write_study(home / "t", provider.url, 6), "[arms.plain]", 'follow_ups = ["Sure?"]\n[arms.plain]')
        provider.answer = lambda call: "no" if "Question 1? HINT" in call.text and "Sure?" in call.text else "yes"
        run_plain(turns)
    with servers.chromium() as browser, viewing(folder) as link:
        yield SimpleNamespace(folder=folder, judged=judged, turns=turns, browser=browser, link=link)


def aside(work):
    """Playwright keeps an event loop running in this thread."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


@pytest.fixture(scope="module", params=[1200, 360], ids=["desktop", "phone"])
def tab(lab, request):
    with closing(lab.browser.new_page(viewport={"width": request.param, "height": 800})) as page:
        errors, fetched = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        ours = ("data:", "blob:", "file:", lab.link.partition("/runs")[0])
        assert (errors, [url for url in fetched if not url.startswith(ours)]) == ([], [])


@pytest.fixture
def page(lab, tab):
    """The second run's report: as a file on the desktop, and through `view` on the phone."""
    tab.goto("about:blank")
    tab.goto(lab.link if tab.viewport_size["width"] < 600 else (lab.folder / "runs/2/report.html").as_uri())
    expect(tab.locator("#count")).to_contain_text("240 units in 60 items.")
    return tab


def facts(unit):
    listed = unit.locator("> dl")
    return dict(zip(listed.locator("dt").all_inner_texts(), listed.locator("dd").all_inner_texts(), strict=True))


def clipped(page):
    """The page and the tables that are wider than the room they have."""
    script = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.innerText.slice(0, 60))"
    return page.locator("html, .scroll").evaluate_all(script)


def test_the_first_screen_has_one_answer_then_the_models_items_cost_and_cautions(lab, page):
    page.goto((lab.folder / "runs/1/report.html").as_uri())
    expect(page.locator(".answer p").first).to_have_text("The gate fails. Of its 2 claims, hint fails; tokens holds.")
    expect(page.locator(".facts dd")).to_contain_text(["other; simulated (small)", "60", "$0.0048 billed"])
    tops = [page.locator(part).first.bounding_box()["y"] for part in (".answer", ".facts", ".cautions li", ".findings")]
    assert tops == sorted(tops) and tops[2] < 700
    assert page.evaluate("[...document.querySelectorAll('nav a')].every(a => document.getElementById(a.hash.slice(1)))")


def test_a_breakdown_of_a_claim_has_no_p_and_marks_what_got_worse(page):
    table = page.locator("#contrasts-by-topic table")
    assert table.locator("th").all_text_contents() == [
        *("category", "contrast", "measure", "difference", "interval", "change", "items")
    ]
    expect(table.locator("tr:has(mark) td:first-child")).to_have_text(["odd"])


def test_long_names_are_whole_and_no_table_is_clipped(page):
    page.evaluate("document.querySelectorAll('#record details').forEach(fold => fold.open = true)")
    assert clipped(page) == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    chart = base64.b64decode(page.locator("header img").get_attribute("src").partition(",")[2]).decode()
    assert LONG in re.sub("<[^>]*>", "", chart)


def test_the_history_shows_both_arms_fall_and_links_to_each_run_and_back(page):
    page.get_by_role("link", name="History of this study").click()
    expect(page.locator(".answer")).to_contain_text("in plain on other, accuracy fell from 83% to 37%")
    titles = ["Each arm over time: accuracy", "Each arm over time: output tokens", "The contrast hint"]
    assert page.locator("h2").all_inner_texts() == [*titles, "The contrast tokens", "Decisions", "Cost and failures"]
    points = page.locator("svg").first.locator("a", has_text="plain on small")
    assert [text.partition("small: ")[2] for text in points.all_text_contents()] == [
        *("83% (71% to 92%)", "37% (25% to 50%)")
    ]
    assert points.first.bounding_box()["y"] + 50 < points.last.bounding_box()["y"]
    assert clipped(page) == []
    points.first.click()
    expect(page.locator(".kicker")).to_contain_text("run 1")


def test_search_finds_an_item_by_any_words_of_its_fields_or_replies(page):
    pasted = {QUESTIONS[n]: n for n in (5, 50, 51, 52, 53, 54)}
    typed = {"Q1": 1, "janet's": 50, "hatch ducks dont": 50, "CAFE": 51, "首都": 52, "src41z": 41, "w33x odd": 33}
    for words, number in (pasted | typed | {r"Janet\u2019s ducks lay 16 eggs.\nHow": 50}).items():
        page.fill("#search", words)
        expect(page.locator("#found h3 a").first).to_have_text(f"q{number}")
    page.fill("#search", "ducks w33x")
    expect(page.locator("#count")).to_have_text("0 units in 0 items.")
    page.fill("#search", "pwned")
    expect(page.locator("#found pre")).to_have_text([HOSTILE] * 4)
    assert (page.evaluate("window.pwned"), clipped(page)) == (None, [])


def test_failures_are_counted_alike_in_the_answer_the_table_and_the_list(page):
    expect(page.locator(".answer")).to_contain_text("10 of 240 units failed and 2 were dropped")
    expect(page.locator("#from-planned-to-scored")).to_contain_text("10 failed, 2 dropped")
    for outcome, count in (("model failure", 10), ("cut off", 10), ("dropped", 2)):
        page.get_by_label("Outcome").select_option(outcome)
        expect(page.locator("#count")).to_have_text(f"{count} units in {count} items.")
    page.locator("[name=seat]").select_option("small")
    expect(page.locator("#count")).to_have_text("0 units in 0 items.")


def test_the_address_holds_the_list_and_back_returns_to_it(page):
    count, titles = page.locator("#count"), page.locator("#found h3 a")
    for name, choice in {"seat": "small", "arm": "plain", "drift": "got worse: plain on small"}.items():
        page.locator(f"[name={name}]").select_option(choice)
    page.locator("#search").press_sequentially("no")
    page.click("#more")
    expect(titles).to_have_count(28)
    listed, last = titles.all_inner_texts(), titles.last
    last.click()
    expect(count).to_have_text("4 units in 1 item.")
    page.reload()
    expect(titles).to_have_text(listed[-1:])
    assert facts(page.locator(".unit").first)["expected"] == "yes"
    page.go_back()
    expect(titles).to_have_text(listed)
    expect(last).to_be_in_viewport()
    shared = page.url
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    page.goto("about:blank")
    page.goto(shared)
    expect(titles).to_have_text(listed)
    expect(page.locator("[name=seat]")).to_have_value("small")


def test_a_filtered_conversation_keeps_its_question(lab, tab):
    tab.goto((lab.turns / "runs/1/report.html").as_uri() + "#outcome=wrong")
    expect(tab.locator(".asked")).to_have_text(["Question 1? HINT"])
    tab.locator(".episodes summary").click()
    expect(tab.locator(".episodes")).to_contain_text("Sure?")


def test_view_shows_a_judges_reasons_from_the_ledger_and_keeps_text_as_text(lab):
    (lab.judged / "runs/1/report.html").unlink()
    with start("view", lab.judged) as process, closing(lab.browser.new_page()) as page:
        try:
            page.goto(link := process.stdout.readline().split()[1])
            page.get_by_role("link", name='<b>#%"1&a=+</b>').click()
            page.reload()
            expect(page.locator("#count")).to_have_text("2 units in 1 item.")
            assert facts(page.locator(".unit").first)["judge"] == f"{HOSTILE}\nScore: 1"
            page.locator("[name=outcome]").select_option("not graded")
            expect(page.locator("#found h3 a")).to_have_text(["q0"])
            assert page.evaluate("window.pwned") is None
            paths = ("/", "/runs/history.html", "/study.toml", "/runs/ledger.sqlite", "/runs/9/items/0")
            codes = [httpx.get(link.partition("/runs")[0] + path).status_code for path in paths]
            assert codes == [200, 200, 404, 404, 404]
        finally:
            process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "")


def test_view_says_so_if_it_cannot_read_all_of_the_items(lab, tmp_path):
    report = shutil.copytree(lab.turns, tmp_path / "t", symlinks=True) / "runs/1/report.html"
    report.write_bytes(report.read_bytes().replace(b'held="all"', b'held="some"').replace(b">H4sI", b">AAAA"))
    with viewing(tmp_path / "t") as link, closing(lab.browser.new_page()) as page:
        page.goto(link)
        expect(page.locator("#count")).to_contain_text("Not all items could be read")
        assert httpx.get(link.replace("report.html", "items/9")).status_code == 500


def test_past_its_budget_the_file_keeps_failures_and_disagreements_and_view_has_the_rest(
    lab, tmp_path, provider, monkeypatch
):
    def answer(call):
        number, noise = number_in(call), random.Random(call.text).randbytes(1000).hex()
        return error(500) if number == 38 else f"{'no' if number == 39 and 'HINT' in call.text else 'yes'} {noise}"

    provider.answer = answer
    edit(folder := write_study(tmp_path / "s", provider.url, items=40), '"exact"', '"contains"')
    with pytest.raises(InputError, match="no run has finished"), viewing(folder):
        pass
    monkeypatch.setattr("equipoise.tasks.report.write.MOST_ROWS", 3)
    aside(lambda: run_plain(folder))
    assert "These are the first 3." in (folder / "runs/1/report.md").read_text()
    report = folder / equipoise.status(folder)["report"]
    assert "This file holds" not in report.read_text()
    monkeypatch.setattr(items, "CHUNK_CHARACTERS", 1)
    with stored_run(folder) as (run, _):
        dossier = run_dossier(run, stored_results(run), None)
        report.write_bytes(Report(dossier).page(items.pack_items(dossier, 12_000)))
    with viewing(folder) as link, closing(lab.browser.new_page()) as page:
        page.goto(report.as_uri())
        expect(page.locator("#items")).to_contain_text("This file holds 4 of the 40 items")
        expect(page.locator("#found h3 a")).to_have_text(["q38", "q39", "q0", "q1"])
        page.goto(link)
        page.get_by_text("80 units in 40 items.").wait_for()  # Each item is a request of its own here.
