"""A study of several passages that shares no text with the template. Replies are simulated, or typed by a script."""

import re
from collections import Counter
from random import Random

import pytest

import equipoise
from equipoise.errors import InputError
from tests.support import assert_page_shows, edit, published, run_plain, text_shared_with_template
from tests.tasks.replies.studies import fill, rows_of

TRADES = ("baker", "miller", "porter", "tailor", "sailor", "mason", "weaver", "cooper")
STUDY = """
question = "Do signposts around a quoted letter tell readers whose words these are?"
seed = 11
adapter = "text_arms"
draws = 2
[text_arms]
reading = "Please study the following note. {{ passage }}"
user = "Who is meant?\\n{{ questions }}\\n{{ roster }}"
roster = { A = "Ines", B = "Pavel", C = "Pavel's aunt", D = "the postman" }
[arms]
bare = {}
signposted = {}
[[contrasts]]
control = "bare"
treatment = "signposted"
name = "signposts"
meaning = "naming the letter's writer"
[seats.reader]
"""
MODEL = """simulated = true
model = "owl-2"
base_url = "{url}"
params.max_tokens = 60
price = {{ output = 2, input = 1 }}
"""
NOTE = "Ines met Pavel the {trade}, and {0} waved. The envelope said:{seam}lately {1} sleep badly, and {2} worry me."
PASSAGE = """
[text_arms.passages.{trade}]
{texts}
seams.letter = {{ after = "envelope said:", before = "lately" }}
loci = [
  {{ expression = "she", answer = "A", anchor = "and she waved", kind = "control" }},
  {{ expression = "I", answer = "C", anchor = "I sleep", predicted_wrong = ["A", "B"], kind = "targeted" }},
  {more}
]
"""
THIRD = '{ expression = "you", answer = "B", anchor = "you worry", predicted_wrong = "D", kind = "targeted" },'
SIGN = " (Pavel's aunt writes to him.) "


def own_design(folder, seat):
    """Half of the passages are finished files with their own markers. The others are edited, and have a locus fewer."""
    folder.mkdir()
    study = STUDY + seat
    for at, trade in enumerate(TRADES):
        if at % 2:
            (folder / f"{trade}.txt").write_text(NOTE.format("she", "I", "you", trade=trade, seam=" "))
            texts = f'passage = "{trade}.txt"\nedits.signposted.letter = "{SIGN}"'
        else:
            for arm, seam in (("bare", " "), ("signposted", SIGN)):
                text = NOTE.format("she{1}", "**I**{2}", "[you]{3}", trade=trade, seam=seam)
                (folder / f"{trade}-{arm}.txt").write_text(text + "\n", "utf-8-sig", newline="\r\n")
            texts = f'files = {{ bare = "{trade}-bare.txt", signposted = "{trade}-signposted.txt" }}'
        study += PASSAGE.format(trade=trade, texts=texts, more="" if at % 2 else THIRD)
    (folder / "study.toml").write_text(study)
    return folder


def answers(note, questions, luck=0.0):
    """The second locus is right only with the signpost, and else gets a predicted mistake. The others are right."""
    second = "C" if "aunt writes" in note or luck > 0.8 else "AB"[luck > 0.4]
    return f"1: A\n2: {second}" + "\n3: B" * ("3. " in questions)


@pytest.fixture
def folder(tmp_path, provider):
    def answer(call):
        note, *later = (message["content"] for message in call.body["messages"])
        return answers(note, later[-1], Random(f"{note}{call.nth}").random()) if later else "Read."

    provider.answer = answer
    return own_design(tmp_path / "own", MODEL.format(url=provider.url))


def test_several_passages_are_read_plainly_first_and_tested_as_clusters(folder, provider):
    assert text_shared_with_template(folder, "text_arms") == set()
    results = run_plain(folder)
    assert (results["verification"]["mismatches"], results["verification"]["unchecked"]) == ([], ["adapter.sections"])
    readings = {call.text for call in provider.calls if len(call.body["messages"]) == 1}
    assert (len(provider.calls), len(readings)) == (64, 16) and not re.search(r"[{\[*]", "".join(readings))
    asked = [call for call in provider.calls if len(call.body["messages"]) == 3]
    assert all("1. and [she] waved\n2. [I] sleep\n" in call.text for call in asked)
    # A miss costs a passage of two targeted loci a half, and a passage of one all of its score.
    lost = sum((0.5 if "3: " in call.answer else 1) for call in asked if "2: C" not in call.answer)
    [contrast], figures = results["contrasts"], results["adapter"]["figures"]
    assert (contrast["estimate"], contrast["clusters"]) == (lost / 16, 8)
    assert [(locus["passage"], locus["locus"]) for locus in figures["loci"][:4]] == [
        ("baker", 1),
        ("baker", 2),
        ("baker", 3),
        ("cooper", 1),
    ]
    report = (folder / "runs/1/report.md").read_text()
    assert re.search(r"\| baker \{2\} I \|.*\| A, Ines, or B, Pavel \((\d) of \1\) \| yes \|", report)
    assert_page_shows("reference/adapters/text-arms.md", published(folder), "Results", "Contrasts", "Methods")


def test_people_answer_several_passages_on_a_blind_sheet(tmp_path):
    folder = own_design(tmp_path / "own", 'api = "file"\npath = "sheet.csv"\n')
    edit(folder, "{{ questions }}", "{{ passage }}\\n")
    assert run_plain(folder)["status"] == "stopped"
    sheet = rows_of(folder / "sheet.csv")
    read = Counter((row["reader"], re.search(r"Pavel the (\w+)", row["prompt"])[1]) for row in sheet)
    assert (len(read), set(read.values())) == (4 * 8, {2})
    assert any("she{1} waved" in row["prompt"] and "**I**{2}" in row["prompt"] for row in sheet)
    fill(
        folder / "sheet.csv",
        lambda row: answers(row["prompt"], "3. " * ("{3}" in row["prompt"])) if "{1}" in row["prompt"] else "done",
    )
    results = run_plain(folder)
    assert (results["status"], results["verification"]["mismatches"]) == ("complete", [])
    assert (results["contrasts"][0]["estimate"], results["contrasts"][0]["p"]) == (0.75, 2 / 2**8)
    assert "Replies came from the table sheet.csv (reader)." in published(folder)


@pytest.mark.parametrize(
    ("file", "old", "new", "problem"),
    [
        ("baker-signposted.txt", "badly", "well", 'span contract: item "baker".*differ outside.*well'),
        ("study.toml", 'name = "signposts"', 'name = "signposts"\ntest = "stratified_permutation"', "mix the calls"),
        ("study.toml", "roster = {", 'banned_from_instructions = ["study"]\nroster = {', 'banned word "study"'),
        (
            "study.toml",
            "roster = {",
            'matched_arms = [{ arms = ["bare", "signposted"] }]\nroster = {',
            r"\(baker\): bare adds 0, signposted adds 5",
        ),
        (
            "study.toml",
            'after = "envelope said:"',
            'after = "Ines met"',
            "baker-signposted.txt.letter: .* control locus",
        ),
    ],
)
def test_a_broken_promise_about_the_files_is_a_no_go(folder, file, old, new, problem):
    edit(folder / file, old, new)
    assert re.search(problem, "\n".join(equipoise.preflight(folder)["problems"]))


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("baker-bare.txt", "{2}", "", r"passages.baker.loci\[1\]: baker-bare.txt carries \{2\} 0 times"),
        ("baker-bare.txt", "she{1} waved", "she waved{1}", r"has \{1\} on other words"),
        ("baker-bare.txt", "envelope", "packet", "is not in baker-bare.txt"),
        ("study.toml", 'bare = "baker-bare.txt", ', "", "the arm bare has no text"),
        ("study.toml", '["A", "B"]', '["A", "C"]', "C is the right answer"),
        ("study.toml", '["A", "B"]', '["A", "Z"]', 'no roster letter "Z"'),
        ("study.toml", '["A", "B"]', '"A or B"', "or a list such as"),
        ("study.toml", "edits.signposted.letter", "edits.signposted.leter", 'Did you mean "letter"'),
        ("study.toml", 'anchor = "I sleep", ', "", "miller.loci.1..anchor: this key is required"),
        ("study.toml", "{{ questions }}", "", "would not see the loci"),
        ("study.toml", "roster = {", 'passage = "miller.txt"\nroster = {', "each has its own"),
    ],
)
def test_bad_input_is_named(folder, file, old, new, message):
    edit(folder / file, old, new)
    with pytest.raises(InputError, match=message):
        equipoise.load_study(folder)


def test_units_whose_replies_could_not_be_read_leave_each_arm_one_mean(folder, provider):
    """One of the bare arm's two draws is dropped in three passages, so its calls and its passages have unlike means."""
    edit(folder, "[arms]", '[rules]\non_model_failure = "retry"\nmax_dropped = 9\n[arms]')
    edit(folder, "[arms]", "[dispatch]\nconcurrency = 1\n[arms]")
    readable = provider.answer

    def answer(call):
        spoiled = re.search("baker|porter|sailor", call.text) and "aunt writes" not in call.text and call.nth > 1
        return "No idea." if spoiled and len(call.body["messages"]) > 1 else readable(call)

    provider.answer = answer
    results = run_plain(folder)
    [cell] = [cell for cell in results["cells"] if cell["arm"] == "bare"]
    mean = results["contrasts"][0]["control_mean"]
    assert (cell["dropped"], results["verification"]["mismatches"]) == (3, []) and abs(cell["mean"] - mean) > 0.01
    report = (folder / "runs/1/report.md").read_text()
    assert f"{cell['mean']:.3f}" not in report and report.count(f"{mean:.3f}") >= 3
    assert "got no reply" not in report
