"""What every kind of feature has."""

from typing import Self

from pydantic import Field, model_validator

from mlpserve.base.frozen import Frozen


class BaseFeature(Frozen):
    name: str = Field(min_length=1)
    nullable: bool = False  # the source table lacked it somewhere
    optional: bool = False  # callers may leave it out

    @model_validator(mode="after")
    def _markers_are_nulls(self) -> Self:
        if getattr(self, "markers", ()) and not self.takes_null:
            raise ValueError("only a feature that takes null can have markers")
        return self

    @property
    def takes_null(self) -> bool:
        return self.nullable or self.optional
