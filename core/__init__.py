"""Controlled experiments on language models, governed by one frozen study file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from equipoise.design.adapter import Adapter, Check, Findings, Need, Stage
    from equipoise.design.loading import load_study
    from equipoise.design.study import Study
    from equipoise.errors import CheckFailed, EquipoiseError, InputError, Stopped
    from equipoise.flows.api.audit import agreement, audit, worksheet
    from equipoise.flows.api.batches import cancel, settle
    from equipoise.flows.api.compare import compare
    from equipoise.flows.api.notebook import export_frame, make_study
    from equipoise.flows.api.review import analyze, erratum, history, power, report, verify
    from equipoise.flows.api.running import critique, export, freeze, init, pilot, preflight, run, status
    from equipoise.results.sections import Plot, Section
    from equipoise.scoring.reading.answer import Answer
    from equipoise.scoring.reading.choices import read_choice
    from equipoise.scoring.reading.fields import read_json
    from equipoise.scoring.reading.grades import read_grade
    from equipoise.scoring.reading.marks import read_text
    from equipoise.scoring.reading.numbers import read_number
    from equipoise.tasks.verify.check import Expected, IndependentCheck
    from equipoise.units.measure import Measure
    from equipoise.units.messages import Message, Prompt, Reply, Tool
    from equipoise.units.rows import Item, Outcome, Record, Row, Rows, Unit

__version__ = "0.3.0"

__all__ = [
    "Adapter",
    "Answer",
    "Check",
    "CheckFailed",
    "EquipoiseError",
    "Expected",
    "Findings",
    "IndependentCheck",
    "InputError",
    "Item",
    "Measure",
    "Message",
    "Need",
    "Outcome",
    "Plot",
    "Prompt",
    "Record",
    "Reply",
    "Row",
    "Rows",
    "Section",
    "Stage",
    "Stopped",
    "Study",
    "Tool",
    "Unit",
    "agreement",
    "analyze",
    "audit",
    "cancel",
    "compare",
    "critique",
    "erratum",
    "export",
    "export_frame",
    "freeze",
    "history",
    "init",
    "load_study",
    "make_study",
    "pilot",
    "power",
    "preflight",
    "read_choice",
    "read_grade",
    "read_json",
    "read_number",
    "read_text",
    "report",
    "run",
    "settle",
    "status",
    "verify",
    "worksheet",
]

# Each name is loaded on first use, so that importing the package loads neither Prefect nor numpy.
_CLASSES = (
    "errors",
    "units.messages",
    "units.rows",
    "scoring.reading.answer",
    "results.sections",
    "design.adapter",
    "design.study",
    "tasks.verify.check",
)
_STEPS = (
    "scoring.reading.marks",
    "scoring.reading.choices",
    "scoring.reading.numbers",
    "scoring.reading.grades",
    "scoring.reading.fields",
    "flows.api.running",
    "design.loading",
    "flows.api.review",
    "flows.api.audit",
    "flows.api.compare",
    "flows.api.batches",
    "flows.api.notebook",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _CLASSES if name[0].isupper() else _STEPS:
            if name in (found := vars(import_module(f"equipoise.{home}"))):
                return found[name]
    raise AttributeError(f"module 'equipoise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
