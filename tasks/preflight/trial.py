"""Tries the study's own scorers on made-up replies, in a child process, before a real one is paid for."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from equipoise.design.study import Study
from equipoise.processes.user_code import Child, ChildError
from equipoise.scoring.scorers import table_of
from equipoise.scoring.user_function import load_trial
from equipoise.tasks.score.stages import data_maker

TRIAL_S = 5
TRIED_ITEMS = MOST_FAULTS = 3


def scorer_faults(study: Study) -> Iterator[str]:
    """Yield the faults of each scorer that could not score a run."""
    items = [item.fields for item in islice(study.items.values(), TRIED_ITEMS)]
    for measure, scorer in study.spec.scorers.items():
        data_of = data_maker(study, scorer, measure)
        faults = scorer.preflight_faults((item.id, data_of(item)) for item in study.items.values())
        yield from (f"{table_of(measure)}: {fault}" for fault in islice(faults, MOST_FAULTS))
        if function := scorer.user_function:
            limit = min(study.spec.dispatch.score_timeout_s or TRIAL_S, TRIAL_S)
            child = Child(function, partial(load_trial, study.folder, dict(study.materials.files), function), limit)
            try:
                if fault := child(items, scorer.target or "answer", scorer.range):
                    yield f"{function} {fault}"
            except ChildError as error:
                if error.seconds < limit:  # A slow scorer has a longer limit in the run.
                    yield f"{error} on a sample reply. Fix the scorer."
            finally:
                child.end()
