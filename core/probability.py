"""The kind of `[score]` that reads the probability of the right option from a reply's log-probabilities."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from equipoise.choices import LETTERS
from equipoise.rulebooks import Rulebook
from equipoise.scorers import NO_ANSWER, Choice, Data
from equipoise.units import Item, Record, Reply

LONGEST_TOKEN = 5
_MARKS = " \t\n*_`\"'()[].:"


class Probability(Choice):
    needs_logprobs = True
    kind: Literal["probability"] = "probability"  # type: ignore[assignment]
    normalize: bool = True
    """Whether the probability is taken among the options alone, or among all tokens."""

    def is_lettered(self, item: Item, options: Sequence[str], targets: Sequence[str]) -> bool:
        return isinstance(self.choices, str) if self.letters is None else self.letters

    def target_fault(self, target: str, data: Data, rules: Rulebook) -> str | None:
        if long := [one for one in data["choices"] if len(one) > LONGEST_TOKEN or " " in one]:
            return f'has the option "{long[0][:40]}", which may be several tokens. Set score.letters = true.'
        return super().target_fault(target, data, rules)

    def read_reply(self, reply: Reply, data: Data, rules: Rulebook) -> Record:
        text, options = reply.content, data["choices"]
        if not text.strip():
            return Record(text, failure=NO_ANSWER)
        token = _answering_token(reply, options, rules)
        if not reply.logprobs or (token and not token.get("top_logprobs")):
            raise ValueError('the seat gave no log-probabilities. Use another seat, or kind = "choice"')
        chances = dict.fromkeys(options, 0.0)
        for one in token["top_logprobs"] if token else ():
            if (option := _option(one["token"], options)) and one["logprob"] is not None:
                chances[option] += math.exp(min(one["logprob"], 0))
        if not (mass := math.fsum(chances.values())):
            return Record(text, failure=NO_ANSWER)
        targets = set(map(rules.plain, data["targets"]))
        right = math.fsum(chance for option, chance in chances.items() if rules.plain(option) in targets)
        fields = {"answer": max(chances, key=chances.__getitem__), "option_mass": min(mass, 1)}
        return Record(text, min(right / mass if self.normalize else right, 1), fields)


def _option(token: str, options: Sequence[str]) -> str | None:
    """A letter must keep its case, since "a" is as a rule the article."""
    word = token.strip(_MARKS)
    return next((one for one in options if word == one or (one not in LETTERS and word.lower() == one.lower())), None)


def _answering_token(reply: Reply, options: Sequence[str], rules: Rulebook) -> Mapping[str, Any] | None:
    """The token at which the reply names its choice, or else its first word. Neither lies in its reasoning."""
    chosen, so_far, first = rules.read_choice(reply.content, options), "", None
    for token in reply.logprobs:
        so_far += token["token"]
        named = chosen and _option(token["token"], options) == chosen.value
        if not (named or (first is None and token["token"].strip(_MARKS))):
            continue
        if (visible := rules.visible(so_far).strip()) and reply.text.strip().startswith(visible):
            first = first or token
            if named and chosen and (read := rules.read_choice(visible, options)) and read.value == chosen.value:
                return token
    return first
