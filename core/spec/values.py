"""The kinds of value that the study file's keys take."""

from typing import TYPE_CHECKING, Annotated

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
)

from equipoise.spec.addresses import header_name, not_secret, variable_name

if TYPE_CHECKING:
    pass

Name = Annotated[str, Field(pattern=r"^\w[\w .+=-]{0,99}$")]
Count = Annotated[int, Field(ge=1, le=10**9, strict=True)]
Positive = Annotated[float, Field(gt=0, le=10**12)]
Share = Annotated[float, Field(gt=0, lt=1)]
Params = dict[str, JsonValue]
Variable = Annotated[str, AfterValidator(variable_name)]
Header = Annotated[str, AfterValidator(header_name)]
PUBLIC = AfterValidator(not_secret)
