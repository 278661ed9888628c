"""Each slip is planted in a study that passes without it. Replies are simulated."""

import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.tasks.render import sandbox, templates
from equipoise.tasks.render.templates import Template
from tests.provider import error
from tests.support import edit, run_plain, write_study

USER = '"{{ question }}{{ hint }}"'
JUDGE = 'kind = "judge"\nseat = "judge"\nprompt = "{{ reply }} {{ lipsum(1) }}"\n[seats.judge]\nmodel = "gpt-4o"'


@pytest.mark.parametrize(
    ("file", "old", "new", "kind", "words"),
    [
        ("study.toml", USER, "\"{{ question }}{{ hint }} {{ ['a'] | random }}\"", "problems", "uses randomness"),
        (
            "study.toml",
            'kind = "exact"\ntarget = "answer"',
            JUDGE,
            "problems",
            "score.prompt: it uses randomness",
        ),
        ("study.toml", USER, '"{question}{{ hint }}"', "problems", "write {{ question }}"),
        ("study.toml", USER, '"{{ question }}{{ hint }} Is it {answer}?"', "warnings", "write {{ answer }}"),
        ("study.toml", USER, '"{{ question }}{{ hint }} Reply as {verdict}."', None, ""),
        ("study.toml", '" HINT"', '"file://hint.txt"', "warnings", 'arms.hinted.hint: "file://hint.txt" is sent as'),
        ("study.toml", '" HINT"', '"hint.j2"', "warnings", '"hint.j2" is sent as text'),
        ("items.csv", "Question 3?", "file://three.txt", "warnings", 'address in the item "q3"'),
        ("items.csv", "Question 3?,yes", "Question 3?,nan", "problems", 'is NaN, a missing value, in the item "q3"'),
        ("study.toml", USER, '"$question{{ hint }}"', "problems", "$question is sent literally"),
        ("study.toml", USER, '"%(question)s{{ hint }}"', "problems", "write {{ question }}"),
        ("study.toml", USER, '"{item.question}{{ hint }}"', "problems", "write {{ question }}"),
        ("study.toml", USER, '"{{ question.strip }}{{ hint }}"', "problems", "<built-in method strip"),
        ("items.csv", "Question 3?", "Why <built-in method strip of str>?", None, ""),
        ("items.csv", "Question 3?,yes", "Question 3?,#REF!", "problems", 'a missing value, in the item "q3"'),
        ("items.csv", "Question 3?", "nan", "problems", 'is empty in the item "q3"'),
        ("items.csv", "q3,Question 3?,yes", "id,question,answer", "warnings", "the header is repeated"),
        ("items.csv", "q9,Question 9?,yes", "Total,,10", "problems", '(question) is empty in the item "Total"'),
    ],
)
def test_a_slip_is_named(tmp_path, file, old, new, kind, words):
    edit(write_study(tmp_path) / file, old, new)
    verdict = equipoise.preflight(tmp_path)
    assert verdict["go"] == (kind != "problems")
    found = [line for line in verdict[kind or "warnings"] if line.startswith(("templates", "items:"))]
    assert any(words in line for line in found) if kind else not found


def test_a_request_that_differs_when_rendered_again_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(templates._GLOBALS, "clock", iter(range(999)).__next__)
    edit(write_study(tmp_path), USER, '"{{ question }}{{ hint }} {{ clock() }}"')
    assert "differently when rendered twice" in equipoise.preflight(tmp_path)["problems"][0]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def score(reply, item): return {'score': 1}", "of the type dict"),
        ("def score(reply, item): return 100 * (reply == item['answer'])", "outside its range"),
        ("def score(reply): return 1", "two parameters"),
        ("async def score(reply, item): return 1", "is async"),
        ("def score(reply, item): return int(reply) > 1", None),
        ("def score(reply, item): return reply == item['anser']", "every sample reply, first KeyError: 'anser'"),
        ("def score(reply, item): import os; os._exit(1)", "ended its process"),
        ("def score(reply, item): import json; return json.loads(reply)['answer'] == item['answer']", None),
    ],
)
def test_a_scorer_of_the_wrong_type_is_refused_and_one_that_needs_a_real_reply_is_not(tmp_path, source, words):
    edit(write_study(tmp_path), 'kind = "exact"', 'kind = "python"\nfunction = "mine.py:score"')
    (tmp_path / "mine.py").write_text(source)
    problems = equipoise.preflight(tmp_path)["problems"]
    assert words in problems[0] if words else not problems


def warnings_for(folder, rows, header="id,question,answer"):
    (folder / "items.csv").write_text("\n".join([header, *rows]))
    return " ".join(equipoise.preflight(folder)["warnings"])


SUMS = [f"q{n},What is {n} + {n}?,{2 * n}" for n in range(1, 9)]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (SUMS, None),
        ([*SUMS, "q9,What is 0 + 0?,0"], None),
        ([f"q{n},Is {n} odd? Say yes or no.,{'yes' if n % 2 else 'no'}" for n in range(8)], None),
        ([*SUMS, "q9,What is the total?,Total"], None),
        ([*SUMS, "q9,What is 9 + 9? (Answer: 18),18"], 'holds the target "answer" in the item "q9"'),
        ([f"q{n},{n} + {n} = {2 * n}. What is it?,{2 * n}" for n in range(1, 9)], 'holds the target "answer"'),
        ([*SUMS, 'q9,What barks?,"[dog, hound]"'], "looks like a list"),
        ([*SUMS, "Total,8 questions,72"], '"Total" row'),
        ([*SUMS, "q9,Grand total:,72"], '"Total" row'),
        ([*SUMS[:4], "SUBTOTAL,4,20", *SUMS[4:]], '"Total" row'),
    ],
)
def test_a_leaked_target_and_a_total_row_are_warned_of(tmp_path, rows, words):
    found = warnings_for(write_study(tmp_path), rows)
    assert words in found if words else "target" not in found and "Total" not in found


def test_a_template_that_prints_the_target_is_warned_of_and_a_judge_s_is_not(tmp_path):
    judge = '[measures.fair]\nkind = "judge"\nseat = "j"\nprompt = "Is {{ reply }} {{ answer }}?"\n[seats.j]\n'
    found = warnings_for(write_study(tmp_path, more=judge + 'model = "m"\nbase_url = "http://127.0.0.1:9/v1"'), SUMS)
    assert "target" not in found and 'Ask for a last line such as "Grade: N"' in found
    edit(tmp_path, '" HINT"', '" It is {{ Answer }}."')
    edit(tmp_path, '}}?"', '}}? End with Grade: 1 or Grade: 0."')
    found = warnings_for(tmp_path, SUMS)
    assert 'arms.hinted.hint: it shows the target "answer"' in found and "last line" not in found


def test_a_run_that_was_frozen_with_a_slip_resumes(tmp_path, provider, monkeypatch):
    edit(write_study(tmp_path, provider.url) / "items.csv", "q9,Question 9?,yes", "Total,,nan")
    provider.answer = lambda call: "yes" if len(provider.calls) < 5 else error(401)
    with monkeypatch.context() as earlier:
        earlier.setattr("equipoise.tasks.preflight.survey.slip_checks", lambda *given, **named: ())
        assert run_plain(tmp_path)["status"] == "stopped"
    provider.answer = lambda call: "yes"
    assert not equipoise.preflight(tmp_path)["go"]
    assert run_plain(tmp_path)["status"] == "complete"


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "takes over"),
        ("{% macro f(n) %}{{ n and f(n - 1) ~ f(n - 1) }}{% endmacro %}{{ f(60) }}", "takes over"),
        ("{% for a in range(99999) %}{{ text }}{% endfor %}", "characters"),
        ("{% set all %}{% for a in range(99999) %}{{ text }}{% endfor %}{% endset %}", "characters"),
        ("{% set n = namespace(x=text) %}{% for a in range(60) %}{% set n.x = n.x ~ n.x %}{% endfor %}", "characters"),
        ("{{ 'a' * 10**12 }}", "characters"),
        ("{{ 'a' | center(1000000000000) }}", "characters"),
        ("{{ text.ljust(1000000000000) }}", "characters"),
        ("{{ text | replace('a', text) }}", "characters"),
        ("{{ range(99999) | join(text) }}", "characters"),
        ("{{ '%1000000000000s' % 1 }}", "characters"),
        ("{{ '{:>1000000000000}'.format(1) }}", "characters"),
        ("{{ 9 ** (9 ** 99) }}", "bits"),
    ],
)
def test_a_template_is_limited_in_time_and_size(source, limit, monkeypatch):
    monkeypatch.setattr(sandbox, "MOST_SECONDS", 0.05 if limit == "takes over" else 5)
    with pytest.raises(InputError, match=rf'prompt\.user: it fails for the item "q1".*{limit}'):
        Template(source, "prompt.user").render({"text": "a" * 1_000_000}, item="q1")


def test_an_ordinary_template_is_untouched_by_the_limits():
    source = (
        "{% for one in options if one %}{{ loop.index }}/{{ loop.length }} {{ one | upper ~ '-' * 2 }}"
        "{{ '%02d' % (loop.index + 1) }}{{ '{:>3}'.format(2 ** 3) }}{% else %}none{% endfor %} {{ options|join(',') }}"
    )
    assert Template(source, "user").render({"options": ["a", "", "b"]}) == "1/2 A--02  82/2 B--03  8 a,,b"


@pytest.mark.parametrize(("model", "warned"), [("deepseek-r1", True), ("gpt-5-mini", True), ("gpt-4o", False)])
def test_a_reasoning_model_under_a_tiny_cap_gets_a_warning(tmp_path, model, warned):
    edit(write_study(tmp_path), 'model = "simulated"', f'model = "{model}"')
    assert any("against the cap of 20" in line for line in equipoise.preflight(tmp_path)["warnings"]) == warned
