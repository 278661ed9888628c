"""What the functions that give a run's results return."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from equipoise.results.records import Results


class Result(dict[str, Any]):
    """The dict that `--json` prints. A notebook shows it as its finding, its chart and its cautions."""

    def __init__(self, results: Mapping[str, Any], folder: str | Path = ".") -> None:
        """Wrap the results. `folder` is the folder to which the path of the report is relative."""
        super().__init__(results)
        self._folder = Path(folder)

    def _repr_html_(self) -> str:
        from equipoise.tasks.report.cell import cell_of

        return cell_of(cast(Results, self), self._folder)
