"""What an approval covers: one design, one price and one flow run."""

from equipoise.errors import counted, listed_in_words
from equipoise.ledger import events
from equipoise.ledger.run import Run
from equipoise.results.preflight import Verdict
from equipoise.results.wording import money
from equipoise.tasks.dispatch.job import Job


def quote_of(job: Job) -> Verdict:
    """Return the run's frozen verdict with today's ceiling, which may have changed since the freeze."""
    return job.run.lock["preflight"] | {"ceiling_usd": job.study.spec.dispatch.ceiling_usd}


def approval_question(quote: Verdict) -> str:
    """Return what the user is asked to approve, for the terminal and Prefect's form alike."""
    hosts = [f"{seat['seat']} at {seat['host']}" for seat in quote["seats"] if seat.get("host")]
    seats = f" to {listed_in_words(hosts)}" if hosts else ""
    ceiling = "" if quote["ceiling_usd"] is None else f", under a ceiling of {money(quote['ceiling_usd'])}"
    price = f"at worst {money(quote['worst_case_usd'])}"
    return f"Send {counted(quote['units'], 'unit')}{seats}, {price}{ceiling}?"


def is_within(quote: Verdict, approved_usd: float | None) -> bool:
    """Tell whether a quote's ceiling is no higher than the approved one. None is no ceiling."""
    return approved_usd is None or (quote["ceiling_usd"] is not None and quote["ceiling_usd"] <= approved_usd)


def is_approved(run: Run, quote: Verdict, flow_run: str | None) -> bool:
    """Tell whether this flow run has an approval already, as it may after Retry. A run's design never changes."""
    return flow_run is not None and any(
        approval.get("flow_run") == flow_run and is_within(quote, approval.get("ceiling_usd"))
        for approval in run.events(events.Approved)
    )
