"""Preflight's verdict as sections. They stand apart from a run's, which need the ledger's libraries."""

from collections.abc import Iterator

from equipoise.adapter import Section
from equipoise.errors import counted
from equipoise.tasks.analysis.wording import money
from equipoise.tasks.report import Json
from equipoise.tasks.report.decisions import expected_text

MARKS = {"same": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}


def check_word(passed: bool | None, warning: bool = False) -> str:
    return "not evaluated" if passed is None else "passed" if passed else "warning" if warning else "FAILED"


def checks_section(verdict: Json, title: str = "Checks") -> Section:
    table = [
        {"check": one["name"], "result": check_word(one["passed"], one["warning"]), "detail": one["detail"]}
        for one in verdict["checks"]
    ]
    return Section(title, table=table)


def diff_text(diff: Json) -> str:
    return "".join(MARKS[kind].format(text) for kind, text in diff["pieces"])


def preflight_sections(verdict: Json) -> Iterator[Section]:
    for diff in verdict["diffs"]:
        yield Section(f"{diff['control']} → {diff['treatment']}, for the item {diff['item']}", diff_text(diff))
    yield checks_section(verdict)
    if verdict["captures"]:
        table = [
            {
                "when": one["at"],
                "stack": one["stack"],
                "format": one["api"],
                "verdict": "GO" if one["go"] else "NO-GO",
            }
            | {"versions": [f"{name} {version}" for name, version in one["versions"].items()]}
            for one in verdict["captures"]
        ]
        yield Section("Captures of client stacks, earlier ones included", table=table)
    seats = [
        {"seat": one["seat"], "units": one["units"], "blocks": one["blocks"]}
        | {"prompt tokens": f"{one['prompt_tokens']:,} ({one['prompt_tokens_basis']})"}
        | {
            "worst case": money(one["worst_case_usd"]),
            "with retries": money(one["worst_case_with_retries_usd"]),
        }
        for one in verdict["seats"]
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
                    "stage": one["stage"],
                    "units at most": one["units"],
                    "worst case": money(one["worst_case_usd"]),
                }
                for one in verdict["stages"]
            ],
        )
    word = "GO" if verdict["go"] else "NO-GO"
    line = (
        f"{word}: {counted(verdict['units'], 'unit')}, {counted(verdict['blocks'], 'block')}. Worst case: "
        f"{money(verdict['worst_case_usd'])}."
    )
    line += f" {expected_text(verdict['stopping'])}" if "stopping" in verdict else ""
    yield Section("Verdict", "\n".join([*verdict["problems"], line]))
