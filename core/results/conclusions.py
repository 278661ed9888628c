"""The sentences on a ranking, on a run's looks, and on its verification."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from equipoise.errors import counted, listed_in_words
from equipoise.results.arms import Ranked
from equipoise.results.contrasts import Stop
from equipoise.results.preflight import LookPlan
from equipoise.results.records import Results, Verification
from equipoise.results.wording import money, number

NOT_VERIFIED = "Verification failed, so these figures must not be used."
_WHY = {"efficacy": "once it was decided", "futility": "because no test was likely to become significant"}


def ranking_sentence(ranking: Sequence[Ranked], stage: str | None) -> str:
    """Return a line for each seat that names its first arm, and the arms that could still be the best."""
    return "\n".join(_seat_sentence(list(own), stage) for _, own in groupby(ranking, itemgetter("seat")))


def _seat_sentence(ranking: Sequence[Ranked], stage: str | None) -> str:
    """Return the sentence that says which arm ranks first on one seat, and which could still be the best."""
    first, *others = ranking
    seat = f"On the seat {first['seat']}, " if first["seat"] else ""
    if first["mean"] is None:
        return f"{seat}{'the' if seat else 'The'} arms cannot be ranked: none has a value of {first['measure']}."
    opening = f"{seat}{first['arm']} ranks first, with a mean {first['measure']} of {number(first['mean'])}"
    opening += f" in the stage {stage}" if stage else ""
    risk = f"at an error rate of {first['alpha'] * 100:g}%"
    if rivals := [ranked["arm"] for ranked in others if ranked["could_be_best"]]:
        named = listed_in_words(rivals) if len(rivals) <= 10 else f"{len(rivals):,} others"
        return f"{opening}; {named} could still be the best instead, {risk}."
    return f"{opening}; every other arm is ruled out as the best, {risk}."


def expected_text(plan: LookPlan) -> str:
    """Return what preflight expects a study with looks to cost, at the prices of the worst case."""
    with_effect = f"{plan['expected_share']:.0%} of the calls ({money(plan['expected_usd'])})"
    without = f"{plan['expected_share_without_effect']:.0%} of the calls ({money(plan['expected_usd_without_effect'])})"
    return f"Expected with looks: {with_effect} if each test has 80% power, and {without} if there is no effect."


def stop_text(stop: Stop, results: Results) -> str:
    """Return the sentence that says where a run stopped, and what that saved."""
    look = f"look {stop['look']} of {stop['looks']}"
    if stop["reason"] == "end":
        where = f"It went on to {look}."
    else:
        where = f"Stopped at {look}, {_WHY[stop['reason']] if results['contrasts'] else 'once one arm was left'}."
    kind = results.get("unit_kind")
    saved = counted(stop["calls_saved"], "unit" if kind else "call")  # A judge's units are no episodes.
    if stop["saved_usd"]:
        saved += f", and about {money(stop['saved_usd'])}"
        saved += " besides the simulated user's cost" * (kind == "episode_with_user")
    return f"{where} The looks saved {saved}." if stop["calls_saved"] else where


def verification_text(verification: Verification | None) -> str:
    """Return the verifier's verdict, with its mismatches or with what it left unchecked."""
    if verification is None:
        return "Not evaluated: only a registered analysis of stored replies can be verified."
    if not verification["verified"]:
        return "\n".join(["VERIFICATION FAILED.", *verification["mismatches"]])
    unchecked = f" Not checked: {'; '.join(verification['unchecked'])}." if verification["unchecked"] else ""
    return f"Verified: {verification['checked']:,} checks against the stored bytes all hold.{unchecked}"
