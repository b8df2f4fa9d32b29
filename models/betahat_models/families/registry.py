"""The families by name. Options, artifacts and schemas take their choices from here."""

from typing import TYPE_CHECKING, Literal, TypeAlias

from betahat_models.families.family import Family
from betahat_models.families.gamma import Gamma
from betahat_models.families.linear import Linear, LogLinear, Median
from betahat_models.families.links import Cloglog, Probit
from betahat_models.families.logistic import FocalLogistic, Logistic
from betahat_models.families.negative_binomial import NegativeBinomial
from betahat_models.families.one_vs_rest import FocalOneVsRest, OneVsRest
from betahat_models.families.ordinal import Ordinal
from betahat_models.families.poisson import Poisson
from betahat_models.families.softmax import FocalSoftmax, LogitNormSoftmax, Softmax
from betahat_models.families.survival import Survival
from betahat_models.families.tweedie import Tweedie

_ROWS: tuple[tuple[Family, ...], ...] = (
    (Linear(), Median(), LogLinear()),
    (Logistic(), FocalLogistic(), Probit(), Cloglog()),
    (Softmax(), FocalSoftmax(), LogitNormSoftmax()),
    (OneVsRest(), FocalOneVsRest()),
    (Poisson(),),
    (NegativeBinomial(),),
    (Gamma(),),
    (Tweedie(),),
    (Ordinal(),),
    (Survival(),),
)
"""A family under each of its losses and links, the default first. `auto` takes the first that suits the target."""

FAMILIES = {row[0].name: row for row in _ROWS}
VARIANTS = tuple(family for row in _ROWS for family in row)

if TYPE_CHECKING:
    FamilyName: TypeAlias = str
    LossName: TypeAlias = str
    LinkName: TypeAlias = str
else:
    FamilyName = Literal[tuple(FAMILIES)]
    LossName = Literal[tuple(family.loss_name for family in VARIANTS)]
    LinkName = Literal[tuple(family.link_name for family in VARIANTS if family.link_name)]


def matching(name: str, loss: str | None, link: str | None = None) -> list[Family]:
    """List the families of this name, or of any for `auto`, that have this loss and link or else their defaults."""
    families = (
        next((each for each in row if loss in (None, each.loss_name) and link in (None, each.link_name)), None)
        for row in _ROWS
    )
    return [family for family in families if family is not None and name in ("auto", family.name)]


def family_named(name: str, loss: str | None = None, link: str | None = None) -> Family:
    return matching(name, loss, link)[0]
