import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.tasks.preflight.verdict import preflight_study
from tests.adapters.rerolls.simulated import template, write
from tests.support import edit

ASK = 'ask = "READ {{ narrative }}"'


def test_the_template_is_go_with_every_stage_priced(tmp_path):
    verdict = preflight_study(equipoise.load_study(template(tmp_path / "study"))).verdict
    assert (verdict["go"], verdict["network_calls"]) == (True, 0)
    # Ten mysteries, four conditions and eight readers, if every case is picked.
    assert [stage["units"] for stage in verdict["stages"]] == [40, 50 * 8, 40 * 3, (40 * 4 + 10) * 8]
    assert all(stage["worst_case_usd"] > 0 for stage in verdict["stages"])
    assert any("narrower than one reader's step" in warning for warning in verdict["warnings"])


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ('translator = "translator"', 'translator = "translater"', 'Did you mean "translator"'),
        (ASK, f'{ASK}\nreaders = ["r9"]', 'rerolls.readers: there is no seat "r9"'),
        (ASK, f'{ASK}\nreaders = ["r0", "r0"]', "a seat stands twice"),
        (ASK, f'{ASK}\nfield = "story"', 'rerolls.field: there is no field "story"'),
        (ASK, f'{ASK}\nfield = "choices"', 'the item "i0" has no text in "choices"'),
        (ASK, f'{ASK}\nterm_fields = ["choice"]', 'Did you mean "choices"'),
        (ASK, f"{ASK}\nextremes = 0\nsample = 0", "nothing is rerolled"),
        (ASK, f"{ASK}\nband = 5", "rerolls.band"),
        (ASK, f'{ASK}\njudge = {{ seat = "j", prompt = "{{{{ reply }}}}" }}', 'judge.seat: there is no seat "j"'),
        (ASK, f'{ASK}\njudge = {{ seat = "r0", prompt = "Well?" }}', "judge.prompt: the model would not see"),
        (ASK, f'{ASK}\njudge = {{ seat = "r0", prompt = "{{{{ reply }}}}{{{{ style }}}}" }}', 'no field "style"'),
        (ASK, f'{ASK}\njudge = {{ seat = "r0", prompt = "{{{{ reply }}}}", range = [4, 0] }}', "judge.range"),
        (ASK, 'ask = "READ"', "rerolls.ask: the model would not see"),
        (ASK, 'ask = "{{ style }} {{ narrative }}"', 'rerolls.ask: there is no field "style"'),
        (ASK, 'ask = "{{ narrative"', "rerolls.ask: the template is broken"),
        ("[arms.original]", "[arms.plain]", 'there is no arm "original"'),
        ("[arms.original]", '[arms.original]\nstyle = "x"', "the originals are not reworded"),
        ('[arms.c0]\nstyle = "c0"', "", "there is no condition"),
        ("[arms.c0]", "[arms.bare]\n[arms.c0]", 'arms.bare: a template uses "style"'),
        ("[arms.c0]", '[arms.c0]\nstile = "x"', "arms.c0.stile: unknown key, which no template uses"),
        ("[arms.c0]", '[arms.c0]\nseat = "r9"', 'arms.c0.seat: there is no seat "r9"'),
        (ASK, f'{ASK}\nfirst_translator = "r9"', 'first_translator: there is no seat "r9"'),
        ("[arms.c0]", "[arms.c0]\nparams = { temperature = 1 }", "the design sets the temperature"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, old, new, told):
    edit(write(tmp_path), old, new)
    with pytest.raises(InputError) as caught:
        equipoise.load_study(tmp_path)
    assert told in str(caught.value)


def test_all_faults_come_at_once(tmp_path):
    edit(write(tmp_path, readers=0), ASK, 'ask = "READ"')
    edit(tmp_path, 'target = "answer"', 'target = "anser"')
    with pytest.raises(InputError, match=r"(?s)no seat is left to read.*rerolls\.ask.*score\.target"):
        equipoise.load_study(tmp_path)


@pytest.mark.parametrize("param", ["seed = 3", "top_k = 1"])
def test_a_translator_that_cannot_vary_is_a_no_go(tmp_path, param):
    edit(write(tmp_path), "max_tokens = 50", f"max_tokens = 50, {param}")
    verdict = preflight_study(equipoise.load_study(tmp_path)).verdict
    assert not verdict["go"]
    assert "would repeat one wording" in verdict["problems"][0]
