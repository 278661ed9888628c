"""What the functions that give a run's results return."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Result(dict[str, Any]):
    """The dict that `--json` prints. A notebook shows it as its finding, its chart and its cautions."""

    def __init__(self, results: Mapping[str, Any], folder: str | Path = ".") -> None:
        """`folder` is where the path of its report starts."""
        super().__init__(results)
        self._folder = Path(folder)

    def _repr_html_(self) -> str:
        from equipoise.tasks.report.cell import cell_of

        return cell_of(self, self._folder)
