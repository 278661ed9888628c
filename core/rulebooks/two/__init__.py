"""Rulebook 2: rulebook 1, with its corrections."""

from dataclasses import replace

from equipoise.measure import OF_THE_CALL
from equipoise.rulebooks import one
from equipoise.rulebooks.two import choices, fields, grades, marks, numbers, numerals, providers, reasoning, text

RULEBOOK = replace(
    one.RULEBOOK,
    number=2,
    read_text=marks.read_text,
    read_choice=choices.read_choice,
    read_number=numbers.read_number,
    read_grade=grades.read_grade,
    read_json=fields.read_json,
    as_number=numerals.as_number,
    plain=text.plain,
    mentions=text.mentions,
    visible=reasoning.visible,
    call_measures=OF_THE_CALL,
    reasoning_phases=("commentary",),
    finish=providers.finish,
    classify=providers.classify,
    billing=providers.BILLING,
    voids_unscored=True,
    openai_address=providers.OPENAI_ADDRESS,
    contrast_defaults={},
    checks_assumptions=True,
    exact_detectable=True,
    full_findings=True,
    splits_within_items=True,
    leaves_out_given_up=True,
)
