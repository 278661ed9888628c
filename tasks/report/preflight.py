"""Preflight's verdict as sections. They stand apart from a run's, which need the ledger's libraries."""

from collections.abc import Iterator

from equipoise.errors import counted
from equipoise.results.conclusions import expected_text
from equipoise.results.preflight import ArmDiff, Verdict
from equipoise.results.sections import Section
from equipoise.results.wording import money

MARKS = {"same": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}

_BEHIND_PROXY = {
    "calls at most": "no limit",
    "prompt tokens a call": "unknown",
    "worst case": "the ceiling",
    "with retries": "the ceiling",
}


def check_word(passed: bool | None, warning: bool = False) -> str:
    """Return the word for a check's result."""
    return "not evaluated" if passed is None else "passed" if passed else "warning" if warning else "FAILED"


def checks_section(verdict: Verdict, title: str = "Checks") -> Section:
    """Return the table of preflight's checks."""
    table = [
        {"check": check["name"], "result": check_word(check["passed"], check["warning"]), "detail": check["detail"]}
        for check in verdict["checks"]
    ]
    return Section(title, table=table)


def diff_text(diff: ArmDiff) -> str:
    """Return how two arms' requests differ, with removed and added text marked."""
    return "".join(MARKS[kind].format(text) for kind, text in diff["pieces"])


def preflight_sections(verdict: Verdict) -> Iterator[Section]:
    """Yield preflight's differences, checks and costs, and last its verdict."""
    for diff in verdict["diffs"]:
        yield Section(f"{diff['control']} → {diff['treatment']}, for the item {diff['item']}", diff_text(diff))
    yield checks_section(verdict)
    if verdict["captures"]:
        table = [
            {
                "when": capture["at"],
                "stack": capture["stack"],
                "format": capture["api"],
                "verdict": "GO" if capture["go"] else "NO-GO",
            }
            | {"versions": [f"{name} {version}" for name, version in capture["versions"].items()]}
            for capture in verdict["captures"]
        ]
        yield Section("Captures of client stacks, earlier ones included", table=table)
    seats = [
        {"seat": seat["seat"], "host": seat.get("host"), "calls at most": seat["units"], "blocks": seat["blocks"]}
        | {"prompt tokens a call": f"{seat['prompt_tokens']:,} ({seat['prompt_tokens_basis']})"}
        | {
            "worst case": money(seat["worst_case_usd"]),
            "with retries": money(seat["worst_case_with_retries_usd"]),
        }
        | (_BEHIND_PROXY if seat.get("behind_proxy") else {})
        for seat in verdict["seats"]
    ]
    sizes = ", ".join(
        f"{name} {size['most']:,}" if size["least"] == size["most"] else f"{name} {size['least']:,} to {size['most']:,}"
        for name, size in verdict["treatment_bytes"].items()
    )
    text = f"Treatment bytes in a block: {sizes}. Bytes are not tokens, and no tokenizer was asked." if sizes else ""
    yield Section("Cost", text, seats)
    if len(verdict["stages"]) > 1:
        yield Section(
            "",
            table=[
                {
                    "stage": stage["stage"],
                    "units at most": stage["units"],
                    "worst case": money(stage["worst_case_usd"]),
                }
                for stage in verdict["stages"]
            ],
        )
    word = "GO" if verdict["go"] else "NO-GO"
    line = (
        f"{word}: {counted(verdict['units'], 'unit')}, {counted(verdict['blocks'], 'block')}. Worst case: "
        f"{money(verdict['worst_case_usd'])}."
    )
    line += f" {expected_text(verdict['stopping'])}" if "stopping" in verdict else ""
    yield Section("Verdict", "\n".join([*verdict["problems"], line]))
