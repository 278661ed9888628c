"""What a pull request needs of a run: one decision, and a comment."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from equipoise.errors import EquipoiseError, InputError
from equipoise.results.gate import gate_of
from equipoise.results.records import Results

if TYPE_CHECKING:
    from equipoise.design.study import Study

_NO_RESULT = "Equipoise: no result"


def require_claims(study: "Study") -> None:
    """Refuse a study with no claim or monitor, since a gate with nothing to decide must not pass, nor cost."""
    if not (study.spec.monitor or any(contrast.claim for contrast in study.spec.contrasts)):
        cure = 'Give one a claim, such as claim = "no-worse" with margin = 0.02. Or add [monitor], to gate on drift.'
        raise InputError(f"study.toml: contrasts: --gate needs a claim, and no contrast makes one. {cure}")


def gated(result: Mapping[str, Any]) -> dict[str, str]:
    """Return what `--gate` adds to a result: the decision on all of its claims and its drift alarm together."""
    return {"gate": gate_of(cast(Results, result)) or "inconclusive"}


@contextmanager
def commenting_on_failure(path: Path) -> Iterator[None]:
    """Keep a comment at `path` that says why there is no result, so that an earlier run's is never posted."""
    from equipoise.io.files import write_whole
    from equipoise.tasks.report.comment import notice

    write_whole(path, notice(_NO_RESULT, ["The command ended before it had a result. Its log says why."]))
    try:
        yield
    except EquipoiseError as error:
        write_whole(path, notice(_NO_RESULT, error.problems))
        raise


def write_comment(path: Path, result: Mapping[str, Any], folder: str | Path) -> None:
    """Write the Markdown of a run's result."""
    from equipoise.flows.runs import stored_run
    from equipoise.io.files import write_whole
    from equipoise.tasks.analysis.status import stored_results
    from equipoise.tasks.report.comment import comment, notice
    from equipoise.tasks.report.dossier import run_dossier

    title = f"Equipoise: {_outcome(result)}"
    if result.get("unchanged"):
        write_whole(path, notice(title, [result["headline"]]))
        return
    with stored_run(folder, result["run"]) as (run, _):
        results = stored_results(run)
        write_whole(path, comment(title, cast(Results, result), run_dossier(run, results, None) if results else None))


def _outcome(result: Mapping[str, Any]) -> str:
    """Return the word that agrees with the exit code under `--gate`."""
    if result.get("verification", {}).get("verified") is False:
        return "not verified"
    if result.get("drift", {}).get("alarm"):
        return "drifted"
    return (result["status"] == "complete" and gate_of(cast(Results, result))) or str(result["status"])
