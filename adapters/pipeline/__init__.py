"""A maker transforms each item, a gate checks the product, and attackers try to tell where it came from."""

from collections.abc import Iterable, Sequence

from equipoise.adapters.pipeline.check import CHECK
from equipoise.adapters.pipeline.figures import pipeline_figures
from equipoise.adapters.pipeline.gates import canaries, makers_differ
from equipoise.adapters.pipeline.options import Options
from equipoise.adapters.pipeline.sections import pipeline_findings
from equipoise.adapters.pipeline.stages import Design
from equipoise.design.adapter import Check, Findings, Stage
from equipoise.design.study import Study
from equipoise.units.rows import Rows


class Pipeline(Options):
    """A maker transforms each item, a gate checks the product, and attackers guess where it came from."""

    name = "pipeline"
    independent_check = CHECK

    def stages(self, study: Study) -> Sequence[Stage]:
        return Design(study, self).stages()

    def checks(self, study: Study) -> Iterable[Check]:
        yield from canaries(study, self.source)
        if makers_differ(study) and not study.spec.contract.spans:
            text = "the maker's prompt differs by arm, and nothing checks where. Register a span under [contract]."
            yield Check("span contract", False, text, warning=True)

    def findings(self, study: Study, rows: Rows) -> Findings:
        figures = pipeline_figures(study, rows, own_gate=self.gate is not None)
        return pipeline_findings(study, self, figures)
