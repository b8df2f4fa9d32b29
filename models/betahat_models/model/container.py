"""The checks of `core.container` that the plots' summaries use."""

from betahat_models.core.container import (
    any_failure_as_damage,
    choice,
    distinct_indices,
    listed_array,
    number,
    parsed,
    require,
)
from betahat_models.model.state import SOURCES

__all__ = [
    "SOURCES",
    "any_failure_as_damage",
    "choice",
    "distinct_indices",
    "listed_array",
    "number",
    "parsed",
    "require",
]
