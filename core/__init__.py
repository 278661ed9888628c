"""Controlled experiments on language models, governed by one frozen study file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from equipoise.adapter import Adapter, Check, Findings, Need, Plot, Section, Stage
    from equipoise.errors import CheckFailed, EquipoiseError, InputError, Stopped
    from equipoise.flows.api.audit import agreement, audit, worksheet
    from equipoise.flows.api.batches import cancel, settle
    from equipoise.flows.api.compare import compare
    from equipoise.flows.api.notebook import export_frame, make_study
    from equipoise.flows.api.review import analyze, erratum, history, power, report, verify
    from equipoise.flows.api.running import critique, export, freeze, init, pilot, preflight, run, status
    from equipoise.measure import Measure
    from equipoise.readers import read_choice, read_grade, read_json, read_number, read_text
    from equipoise.rulebooks import Answer
    from equipoise.study import Study, load_study
    from equipoise.tasks.verify.check import Expected, IndependentCheck
    from equipoise.units import Item, Message, Outcome, Prompt, Record, Reply, Row, Rows, Tool, Unit

__version__ = "0.2.0"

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
_CLASSES = ("errors", "units", "rulebooks", "adapter", "study", "tasks.verify.check")
_STEPS = (
    "readers",
    "flows.api.running",
    "study",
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
