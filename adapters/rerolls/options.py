"""The `[rerolls]` table."""

from typing import Annotated, Literal

from pydantic import Field

from equipoise.design.adapter import Adapter
from equipoise.io.template_files import TemplateText
from equipoise.io.validation import Strict, is_unset
from equipoise.spec.study_file import Arm

Cases = Annotated[int, Field(ge=0, le=100_000, strict=True)]
Margin = Annotated[float, Field(ge=0, lt=1)]


class Judge(Strict):
    """A seat that grades how well each wording of a case keeps the original's meaning."""

    seat: str
    """The judge's seat."""
    prompt: TemplateText
    """A template that sees the wording as `reply`, and the item's fields. It never sees the condition."""
    range: tuple[float, float] = (0, 1)
    """The lowest and highest grade. The highest says that the meaning is kept."""


class Options(Adapter):
    """The study file's `[rerolls]`."""

    translator: str
    """The seat that rewrites, in each condition that has no seat of its own."""
    first_translator: str | None = Field(default=None, exclude_if=is_unset)
    """The seat that gives v1 in its place, such as a table of existing translations. `translator` still rerolls."""
    rewrite: TemplateText
    """The translator's prompt: a template over the item's fields and the condition's values."""
    ask: TemplateText
    """The readers' prompt: a template over the item's fields, in which `field` holds the wording."""
    field: str = "narrative"
    """The item's field that is reworded."""
    format: Literal["table", "musr"] = "table"
    """`musr` reads the items as MuSR publishes them, and clusters the mysteries that share their suspects."""
    original: str = "original"
    """The arm that is not reworded. Every other arm is a condition."""
    readers: Annotated[list[str], Field(min_length=1)] | None = None
    """The seats that answer. By default, all but the translator, the judges and the critics."""
    reader_temperature: Annotated[float, Field(ge=0, le=2)] | None = Field(default=None, exclude_if=is_unset)
    """The temperature of every reader. By default, each has its seat's own."""
    ask_afresh: bool = Field(default=True, exclude_if=bool)
    """Whether the original and v1 of each case are read again. At temperature 0 that mostly repeats the answers."""
    cut_off_fails: bool = True
    """Whether a reader's reply that the cap cut off is a model failure. A rewrite that was cut off always is."""
    extremes: Cases = 10
    """How many of the most hurt items, and how many of the most helped, are rerolled in each condition."""
    sample: Cases = 10
    """How many items, drawn at random, are rerolled in each condition."""
    rerolls: Annotated[int, Field(ge=1, le=100, strict=True)] = 3
    """How many more wordings each case gets."""
    temperature: Annotated[float, Field(gt=0, le=2)] = 0.7
    """The translator's temperature for the rerolls. For v1 it is 0."""
    band: Margin = 0.05
    """A wording within this share of the score's range from the original is neutral."""
    fragile_above: Margin = 0.15
    """A case is fragile when the standard deviation over its wordings is above this share of the range."""
    terms: list[str] = Field(default=[])
    """Words and phrases that a wording should keep, wherever its original has them."""
    term_fields: list[str] = Field(default=[])
    """Fields of an item that list its own such terms."""
    judge: Judge | None = None
    """A judge that grades whether each wording keeps the original's meaning."""

    def translator_of(self, arm: Arm, *, first: bool) -> str:
        """Return the seat that gives a condition's v1, or else its rerolls."""
        return arm.seat or (self.first_translator if first else None) or self.translator
