"""The options of the plots that have their own."""

from dataclasses import dataclass
from typing import Literal

from betahat_models.core.declared import Options, option
from betahat_models.tables import Cell


@dataclass(frozen=True)
class ClassOptions(Options):
    positive_class: Cell | None = option(None, "The one class to draw, against the rest.")


@dataclass(frozen=True)
class CoefficientOptions(ClassOptions):
    terms: int = option(20, "For `coefficients`, how many of the largest to draw.", ge=1, le=100)
    scale: Literal["deviation", "unit"] | None = option(
        None, "For `coefficients`, whether a number's is for one standard deviation, the default, or for one unit."
    )


@dataclass(frozen=True)
class SliceOptions(ClassOptions):
    others: Literal["follow", "median"] | None = option(
        None, "For `feature` and `boundary`, whether the other numbers move along as in training, or stay put."
    )


@dataclass(frozen=True)
class FeatureOptions(SliceOptions):
    feature: str | None = option(None, "For `feature`, its name. By default, the most influential.")
    across: str | None = option(None, "For `feature`, another feature: draw the effect at several values of that one.")


@dataclass(frozen=True)
class BoundaryOptions(SliceOptions):
    features: list[str] | None = option(None, "For `boundary`, two numbers. By default, the most influential.")
