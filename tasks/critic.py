"""The critic: models read the design before it is frozen, and the user answers what they find."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from equipoise.design.adapter import Adapter, Stage
from equipoise.design.study import Study
from equipoise.errors import CheckFailed, InputError, suggest, unknown
from equipoise.io.study_file import STUDY_FILE
from equipoise.ledger import events
from equipoise.ledger.database import Ledger
from equipoise.ledger.run import Run, list_runs
from equipoise.results.records import Json
from equipoise.scoring.reading.reviews import findings_in, is_in_form
from equipoise.spec.contract import Contract
from equipoise.spec.study_file import Arm, Rules
from equipoise.tasks.render.contracts import readable
from equipoise.tasks.render.units import render_stage
from equipoise.units.messages import Prompt, Reply
from equipoise.units.rows import Item, Record, Rows, Unit

BRIEF = """\
Review this design for an experiment on language models, before any money is spent on it. Look for confounds \
between the arms, leaks of the answer, scoring that could misread a reply, a test that does not fit the question, \
and claims that the design cannot support.

Give each finding on a line of its own. Start the line with "BLOCKING:" if the study should not run until that is \
dealt with, and else with "NOTE:". If you find nothing, write "NO FINDINGS".
"""
UNREAD = "The critic's reply could not be read as findings. Read it, and record what you make of it."
CUT_OFF = "The critic's reply was cut off, so findings may be missing. Read it, and raise max_tokens to ask again."


class Critique(Adapter):
    """The adapter that makes one call to each critic, through the same dispatch and ledger as any other call."""

    name = "critique"
    brief: str

    def items(self, study: Study) -> Sequence[Item]:
        return [Item("design", "design")]

    def stages(self, study: Study) -> Sequence[Stage]:
        def plan(rows: Rows) -> Iterator[Unit]:
            for seat in study.spec.seats:
                yield Unit("design", "critique", seat, prompt=Prompt.of(self.brief))

        seats = list(study.spec.seats)
        return [Stage(name="critique", plan=plan, read=_read, seats=seats, score_range=None, cut_off_fails=False)]


def _read(unit: Unit, reply: Reply) -> Record:
    """Return the findings in a critic's reply. A reply that is cut off or unreadable gets a blocking finding."""
    findings = list(findings_in(reply.text))
    if reply.cut_off:
        findings.append((True, CUT_OFF))
    elif not (any(blocks for blocks, _ in findings) or is_in_form(reply.text)):
        findings.append((True, UNREAD))
    return Record(reply.text, fields={"findings": findings, "cut_off": reply.cut_off})


def critique_study(study: Study, seats: Sequence[str]) -> Study:
    """Return a study whose one request shows each critic this study's design and the requests of its first block."""
    seats = seats or (study.spec.critic.seats if study.spec.critic else ())
    if not seats:
        raise InputError(f'{STUDY_FILE}: critic: name the critics. Add [critic] with seats = ["..."], or give --seat.')
    if faults := unknown("--seat", "seat", seats, study.spec.seats):
        raise InputError(*faults)
    design = study.spec.model_dump(mode="json", exclude_defaults=True, exclude={"dispatch", "critic"})
    design[study.adapter.name] = study.adapter.model_dump(mode="json")
    samples: dict[str, str] = {}
    first = study.stages[0]
    for request in render_stage(study, replace(first, plan=first.whole or first.plan), {}):
        if request.body:
            samples.setdefault(request.unit.arm, readable(request.body))
        if len(samples) == len(study.arms):
            break
    shown = "".join(f"\n\nA request of the arm {arm}:\n{text}" for arm, text in samples.items())
    # The declared prompt size is that of the study's own requests, and not of this one. A critique has no resume,
    # so it cannot wait for a batch.
    critics = {
        name: study.spec.seats[name].model_copy(update={"prompt_tokens": None, "batch": False}) for name in seats
    }
    spec = {"seats": critics, "arms": {"critique": Arm()}, "factors": {}, "contrasts": [], "score": None}
    # A study's own adapter or scorer would be loaded anew in a child process, and would read the review.
    spec |= {"adapter": "prompt", "measures": {}}
    spec |= {"rules": Rules(), "contract": Contract(), "stopping": None, "ranking": None}
    spec["dispatch"] = study.spec.dispatch.model_copy(update={"work_pool": None})
    brief = f"{BRIEF}\nThe design, with {len(study.items)} items:\n{json.dumps(design, ensure_ascii=False)}{shown}"
    return replace(study, spec=study.spec.model_copy(update=spec), adapter=Critique(brief=brief))


def critiques(runs: Sequence[Run]) -> dict[str, Any]:
    """Return every critic's reply, and each finding with its answer."""
    replies: list[dict[str, Any]] = []
    findings: list[dict[str, Any]] = []
    for run in runs:
        answers = {event["finding"]: event["text"] for event in run.events(events.Answer)}
        for row in sorted(run.rows("critique"), key=lambda row: row.seat):
            reply = {"critique": run.number, "seat": row.seat, "outcome": row.outcome.value, "text": row.text}
            replies.append(reply | {"cut_off": bool(row.fields.get("cut_off"))})
            lost = [(True, f"The critic gave no review ({row.reason}). Ask again, or say why not.")] * bool(row.reason)
            for at, (blocking, text) in enumerate(row.fields.get("findings", lost), 1):
                name = f"{run.number}.{row.seat}.{at}"
                findings.append({"finding": name, "blocking": blocking, "text": text, "answer": answers.get(name)})
    totals: list[Json] = [dict(run.totals()) for run in runs]
    known = all(total["spend_usd"] is not None for total in totals)
    spent = {name: sum(total[name] for total in totals) if known else None for name in ("spend_usd", "assumed_usd")}
    return {"replies": replies, "findings": findings, **spent}


def record_answers(runs: Sequence[Run], answers: Mapping[str, str]) -> None:
    known = [finding["finding"] for finding in critiques(runs)["findings"]]
    for name, text in answers.items():
        if name not in known:
            raise InputError(f'There is no finding "{name}". {suggest(name, known)}')
        if not text.strip():
            raise InputError(f"The answer to {name} is empty. Say what it changed, or why it changed nothing.")
    for name, text in answers.items():
        next(run for run in runs if name.startswith(f"{run.number}.")).note(events.Answer, finding=name, text=text)


def answered_critiques(study: Study, ledger: Ledger) -> Json:
    """Return the critics' replies and findings, for the lock. A blocking finding with no answer stops the freeze."""
    review = critiques(list_runs(ledger, study.spec.name, "critique"))
    if waiting := [finding for finding in review["findings"] if finding["blocking"] and not finding["answer"]]:
        cure = 'Record what each changed: equipoise critique --answer FINDING "..."'
        listed = (f"{finding['finding']}: {finding['text'][:300]}" for finding in waiting)
        raise CheckFailed("A critic's blocking finding has no answer.", *listed, cure)
    return review
