"""The study file's `[items]`: where the items come from, and which of them are used."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from equipoise.io.hub import Dataset
from equipoise.io.validation import Strict, is_unset
from equipoise.spec.values import Count


class Items(Strict):
    """The table or data set that holds the items. Give `path` or `dataset`."""

    path: str | None = None
    """A csv, tsv, json, jsonl, parquet or xlsx file, or the URL of one."""
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    """The file's SHA-256 hash. It is required with a URL."""
    dataset: str | None = Field(default=None, exclude_if=is_unset)
    """A data set on the Hugging Face Hub, as "owner/name", in place of `path`."""
    config: str | None = Field(default=None, exclude_if=is_unset)
    """The data set's configuration. By default, its default one."""
    split: str | None = Field(default=None, exclude_if=is_unset)
    """The data set's split. By default its only split, or else "test"."""
    revision: str | None = Field(default=None, exclude_if=is_unset)
    """A branch, a tag or a commit. By default, "main" as it stood when the study was first loaded."""
    id: str | None = None
    """The column of ids: by default "id", or the row's number where there is no such column."""
    cluster: str | None = None
    """The column that groups related items. By default each item is its own cluster."""
    limit: Count | None = None
    """Use only this many items, from the top of the table."""
    sample: Count | None = Field(default=None, exclude_if=is_unset)
    """Use a random sample of this many items, drawn with the study's seed."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.path is None) == (self.dataset is None):
            raise ValueError('give either a file, as path = "items.csv", or a data set, as dataset = "owner/name"')
        if self.dataset is None and (self.config or self.split or self.revision):
            raise ValueError('"config", "split" and "revision" go with "dataset". Take them out')
        if self.dataset is not None and self.sha256:
            raise ValueError('a data set is pinned by "revision". Take "sha256" out')
        if self.dataset is not None and not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self.dataset):
            raise ValueError('write "dataset" as "owner/name"')
        return self

    @property
    def on_hub(self) -> Dataset | None:
        """The Hugging Face data set that holds the items, or None if a file does."""
        return Dataset(self.dataset, self.config, self.split, self.revision) if self.dataset else None

    @property
    def name(self) -> str:
        """The file or the data set, as messages name it."""
        return self.path or self.dataset or ""
