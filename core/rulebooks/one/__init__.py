"""Rulebook 1, as released. Stored runs depend on every line of this package."""

from equipoise.rulebooks.one import answers, replies
from equipoise.rulebooks.rulebook import Answer, Rulebook, T


def _answer(value: T | None) -> Answer[T] | None:
    return None if value is None else Answer(value)


RULEBOOK = Rulebook(
    number=1,
    read_text=lambda text: Answer(answers.after_marker(text)),
    read_choice=lambda text, options: _answer(answers.read_choice(text, options)),
    read_number=lambda text: _answer(answers.read_number(text)),
    read_grade=lambda text, low, high: _answer(answers.read_number(text, out_of=high)),
    read_json=answers.read_json,
    as_number=answers.as_number,
    plain=answers.plain,
    mentions=answers.mentions,
    visible=replies.visible,
    reasoning_phases=(),
    finish=replies.finish,
    classify=replies.classify,
    contrast_defaults={"level": 0.95, "interval": "bootstrap"},
    checks_assumptions=False,
    exact_detectable=False,
    call_measures=(),
)
