"""Follows each product through the maker and the gate."""

from dataclasses import dataclass

from equipoise.adapters.pipeline.records import Fate
from equipoise.units.rows import Outcome, Row, Rows

ROUNDS = (("make", "gate"), ("remake", "regate"))
FATES: tuple[Fate, ...] = ("passed", "passed_remade", "rejected_twice", "not_made", "harness_error", "pending")


@dataclass(frozen=True)
class Product:
    """What the maker made of one item in one arm and draw, and what the gate did with it."""

    row: Row
    """The last unit in which the maker worked on the product."""
    fate: str

    @property
    def survived(self) -> bool:
        """Whether the product passed the gate, at first or when it was made again."""
        return self.fate in ("passed", "passed_remade")


def place(row: Row) -> tuple[str, str, int]:
    """Return a row's item, arm and draw, which identify its product across the stages."""
    return row.item, row.arm, row.draw


def rejected(verdict: Row) -> bool:
    """Return whether the gate checked a product and rejected it."""
    return verdict.usable and bool(verdict.fields["rejected"])


def products(rows: Rows) -> list[Product]:
    """Return a product for each of the first stage's units. Only a sound verdict of the gate lets one survive."""
    at = {stage: {place(row): row for row in rows.get(stage, ())} for stages in ROUNDS for stage in stages}

    def follow(row: Row) -> Product:
        for (maker, gate), passed in zip(ROUNDS, FATES, strict=False):
            made, verdict = at[maker].get(place(row)), at[gate].get(place(row))
            row = made or row
            for step in (made, verdict):
                if step is None or not step.usable:
                    outcome = step.outcome if step else Outcome.PENDING
                    return Product(row, outcome.value if outcome.value in FATES else "not_made")
            if verdict and not rejected(verdict):
                return Product(row, passed)
        return Product(row, "rejected_twice")

    return [follow(row) for row in rows["make"]]
