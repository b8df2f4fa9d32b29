"""The families by name. Options, artifacts and schemas take their choices from here."""

from typing import TYPE_CHECKING, Literal, TypeAlias

from betahat_models.families.family import Family
from betahat_models.families.linear import Linear, LogLinear, Median
from betahat_models.families.logistic import FocalLogistic, Logistic
from betahat_models.families.one_vs_rest import FocalOneVsRest, OneVsRest
from betahat_models.families.poisson import Poisson
from betahat_models.families.softmax import FocalSoftmax, LogitNormSoftmax, Softmax

_ROWS: tuple[tuple[Family, ...], ...] = (
    (Linear(), Median(), LogLinear()),
    (Logistic(), FocalLogistic()),
    (Softmax(), FocalSoftmax(), LogitNormSoftmax()),
    (OneVsRest(), FocalOneVsRest()),
    (Poisson(),),
)
"""A family under each of its losses, the default first. `family=auto` takes the first row that suits the target."""

FAMILIES = {row[0].name: row for row in _ROWS}
VARIANTS = tuple(family for row in _ROWS for family in row)

if TYPE_CHECKING:
    FamilyName: TypeAlias = str
    LossName: TypeAlias = str
else:
    FamilyName = Literal[tuple(FAMILIES)]
    LossName = Literal[tuple(family.loss_name for family in VARIANTS)]


def matching(name: str, loss: str | None) -> list[Family]:
    """The families of this name, or of any for `auto`, that have this loss or else their default."""
    pool = [row[0] for row in _ROWS] if loss is None else [family for family in VARIANTS if family.loss_name == loss]
    return [family for family in pool if name in ("auto", family.name)]


def family_named(name: str, loss: str | None = None) -> Family:
    return matching(name, loss)[0]
