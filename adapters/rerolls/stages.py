"""The stages: rewrite, answer, reroll, answer again, and with a judge, grade the meaning."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from equipoise.adapters.rerolls.cases import ANSWER, MEANING, REANSWER, REROLL, REWRITE, conditions, pick
from equipoise.adapters.rerolls.options import Judge, Options
from equipoise.design.adapter import Need, Stage
from equipoise.design.study import Study, check_units
from equipoise.scoring import scorers
from equipoise.tasks.render.rerolls import FIRST, ORIGINAL, Wordings, reroll_names
from equipoise.tasks.score.judges import judge_stage
from equipoise.tasks.score.stages import read_text, reply_bound, scored_stages
from equipoise.tasks.wire.prices import TEMPLATE_TOKENS
from equipoise.units.messages import Prompt
from equipoise.units.rows import Row, Rows, Unit


def case_wordings(rows: Rows) -> list[Row]:
    """Return the translator's rows for the cases that were picked: v1, and the rerolls."""
    cases = {(row.item, row.arm) for row in rows.get(REROLL, ())}
    return [*(row for row in rows.get(REWRITE, ()) if (row.item, row.arm) in cases), *rows.get(REROLL, ())]


def _bound(prompts: Iterable[Prompt]) -> int:
    """Return an upper bound on the tokens of the longest prompt."""
    texts = (prompt.messages[0].content for prompt in prompts)
    return TEMPLATE_TOKENS + max(len(text.encode("utf-8", "surrogatepass")) for text in texts)


@dataclass(frozen=True)
class Design:
    """Plans the stages of a rerolls study."""

    options: Options
    study: Study
    wordings: Wordings
    readers: Sequence[str]

    def stages(self) -> list[Stage]:
        """Return the study's stages: rewrite, answer, reroll, answer again, and an optional judge."""
        options, items, arms = self.options, self.study.items.values(), conditions(self.options, self.study)
        each = min(len(items), 2 * options.extremes + options.sample)
        cases, first, again = len(arms) * each, self._translators(first=True), self._translators(first=False)
        rewording = _bound(self.wordings.rewriting(item, condition) for item, condition in product(items, arms))
        longest = "x" * self._wording_tokens
        asking = _bound(self.wordings.asking(item, wording) for item, wording in product(items, (None, longest)))
        rewrite = Stage(name=REWRITE, plan=self._rewrite, read=read_text, seats=list(first), score_range=None)
        varied = {"temperature": options.temperature}
        rerolls = [Need(seat, count * each * options.rerolls, rewording, varied) for seat, count in again.items()]
        wordings = cases * (1 + options.rerolls)
        reread = wordings + min(len(items), cases) if options.ask_afresh else cases * options.rerolls
        return [
            rewrite,
            *self._reading(ANSWER, self._answer, len(items) * len(self.study.arms), asking),
            replace(rewrite, name=REROLL, plan=self._reroll, seats=list(again), needs=rerolls),
            *self._reading(REANSWER, self._reanswer, reread, asking),
            *([self._judging(options.judge, wordings)] if options.judge else []),
        ]

    def _translators(self, *, first: bool) -> Counter[str]:
        """Return the seats that give v1, or else the rerolls, each with its number of conditions."""
        arms = (self.study.arms[name] for name in conditions(self.options, self.study))
        return Counter(self.options.translator_of(arm, first=first) for arm in arms)

    @property
    def _wording_tokens(self) -> int:
        """The bound on the tokens of one wording."""
        seats = {*self._translators(first=True), *self._translators(first=False)}
        bound = reply_bound(self.study, seats)
        if any(self.study.spec.seats[seat].path for seat in seats):  # No output cap holds a table's wordings.
            originals = (str(item.fields[self.options.field]) for item in self.study.items.values())
            bound = max(bound, 2 * max(len(text.encode("utf-8", "surrogatepass")) for text in originals))
        return min(bound, 1_000_000)

    @property
    def _reader_params(self) -> dict[str, float]:
        """The parameters that the design sets for the readers."""
        return {} if self.options.reader_temperature is None else {"temperature": self.options.reader_temperature}

    def _reading(self, name: str, plan: Callable[[Rows], Iterable[Unit]], texts: int, tokens: int) -> list[Stage]:
        """Return a stage in which the readers answer, with any judge's stages that score it."""
        each = texts * self.study.spec.draws
        units = each * len(self.readers)
        check_units(units)
        needs = [Need(reader, each, tokens, self._reader_params) for reader in self.readers]
        # A condition's parameters are the translator's: readers are asked alike in every arm.
        return scored_stages(
            self.study,
            name,
            plan,
            seats=self.readers,
            units=units,
            needs=needs,
            treated=False,
            cut_off_fails=self.options.cut_off_fails,
        )

    def _judging(self, judge: Judge, units: int) -> Stage:
        """Return the stage in which a judge grades whether each wording keeps the meaning."""
        score = scorers.Judge(seat=judge.seat, prompt=judge.prompt, range=judge.range)
        stage = judge_stage(self.study, score, MEANING, REROLL, units=units, reply_tokens=self._wording_tokens)
        return replace(stage, plan=lambda rows: stage.plan({REROLL: case_wordings(rows)}))

    def _translation(self, item: str, condition: str, wording: str, temperature: float) -> Unit:
        """Return the unit that asks a translator for one wording of an item."""
        prompt, params = self.wordings.rewriting(self.study.items[item], condition), {"temperature": temperature}
        seat = self.options.translator_of(self.study.arms[condition], first=wording == FIRST)
        return Unit(item, condition, seat, variant=wording, prompt=prompt, params=params)

    def _rewrite(self, rows: Rows) -> Iterator[Unit]:
        """Yield the units that make v1 of each item in each condition."""
        for item, condition in product(self.study.items, conditions(self.options, self.study)):
            yield self._translation(item, condition, FIRST, 0)

    def _reroll(self, rows: Rows) -> Iterator[Unit]:
        """Yield the units that reword each picked case again."""
        for (condition, item), groups in pick(self.options, self.study, rows).items():
            for wording in reroll_names(self.options.rerolls):
                unit = self._translation(item, condition, wording, self.options.temperature)
                yield replace(unit, data={"picked": groups})

    def _answer(self, rows: Rows) -> Iterator[Unit]:
        """Yield the units in which the readers answer each original and each v1."""
        # These units have no variant, so that an original and its rewrites make one block.
        for item in self.study.items:
            yield from self._asked(item, None, "")
        for row in rows[REWRITE]:
            yield from self._asked(row.item, row, "")

    def _reanswer(self, rows: Rows) -> Iterator[Unit]:
        """Yield the units in which the readers answer the rerolls, and if registered, the originals and v1 afresh."""
        afresh = self.options.ask_afresh
        for item in sorted({row.item for row in rows[REROLL]}) if afresh else ():
            yield from self._asked(item, None, ORIGINAL)
        for row in case_wordings(rows) if afresh else rows[REROLL]:
            yield from self._asked(row.item, row, row.variant)

    def _asked(self, item: str, made: Row | None, variant: str) -> Iterator[Unit]:
        """Yield every reader's units for the wording that a row made, or else for the original."""
        unit = Unit(item, made.arm if made else self.options.original, variant=variant, params=self._reader_params)
        if made and not made.usable:
            unit = replace(unit, skip=f"there is no wording to read ({made.outcome})")
        else:
            unit = replace(unit, prompt=self.wordings.asking(self.study.items[item], made.text if made else None))
        for reader, draw in product(self.readers, range(1, self.study.spec.draws + 1)):
            yield replace(unit, seat=reader, draw=draw)
