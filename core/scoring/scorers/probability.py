"""The scorer that reads the probability of the right option from a reply's log-probabilities."""

import math
from collections.abc import Sequence
from typing import Literal

from equipoise.scoring.reading.matching import equals_any
from equipoise.scoring.reading.tokens import answering_token, option_of
from equipoise.scoring.scorers.base import NO_ANSWER, Data
from equipoise.scoring.scorers.choice import Choice
from equipoise.units.messages import Reply
from equipoise.units.rows import Item, Record

LONGEST_TOKEN = 5


class Probability(Choice):
    """Scores the probability that the model gave the right option, at the token where the reply answers."""

    needs_logprobs = True
    kind: Literal["probability"] = "probability"  # type: ignore[assignment]
    normalize: bool = True
    """Whether the probability is taken among the options alone, or among all tokens."""

    def is_lettered(self, item: Item, options: Sequence[str], targets: Sequence[str]) -> bool:
        return isinstance(self.choices, str) if self.letters is None else self.letters

    def target_fault(self, target: str, data: Data, table: str) -> str | None:
        if long := [option for option in data["choices"] if len(option) > LONGEST_TOKEN or " " in option]:
            return f'has the option "{long[0][:40]}", which may be several tokens. Set {table}.letters = true.'
        return super().target_fault(target, data, table)

    def read_reply(self, reply: Reply, data: Data) -> Record:
        text, options = reply.content, data["choices"]
        if not text.strip() or reply.chose_tool:
            return Record(text, failure=NO_ANSWER)
        token = answering_token(reply, options)
        if not reply.logprobs or (token and not token.get("top_logprobs")):
            raise ValueError('the seat gave no log-probabilities. Use another seat, or kind = "choice"')
        chances = dict.fromkeys(options, 0.0)
        for candidate in token["top_logprobs"] if token else ():
            option = option_of(candidate["token"], options)
            if option and candidate["logprob"] is not None:
                chances[option] += math.exp(min(candidate["logprob"], 0))
        mass = math.fsum(chances.values())
        if not mass:
            return Record(text, failure=NO_ANSWER)
        right = math.fsum(chance for option, chance in chances.items() if equals_any(option, data["targets"]))
        fields = {"answer": max(chances, key=chances.__getitem__), "option_mass": min(mass, 1)}
        return Record(text, min(right / mass if self.normalize else right, 1), fields)
