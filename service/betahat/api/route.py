"""What a route is: what it takes and answers, who may call it, and where it runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from betahat.api.decoding import Decoded
from betahat.api.messages import Call, Reply
from betahat.api.schemas import requests
from betahat.operations.access import Scope
from betahat.operations.service import Service

PREDICT, FIT, ADMIN = (Scope.PREDICT,), (Scope.FIT,), (Scope.ADMIN,)
READ = (Scope.PREDICT, Scope.FIT)


class Place(Enum):
    LOOP = auto()
    """The event loop for a small JSON body and a loaded model; else a thread or a child, by the body."""
    THREAD = auto()
    """It only waits for the database."""
    CHILD = auto()
    FIT_CHILD = auto()
    """Apart from the other children, so that a long fit holds up nothing but other fits. It can run as a job."""
    UPLOAD = auto()
    """A child of its own kind, which gets the body as a file of any size, in a scratch folder."""
    DOWNLOAD = auto()
    """Likewise, for an answer of any size."""


_BODY_LIMITS = {Place.FIT_CHILD: "max_fit_bytes", Place.UPLOAD: "max_dataset_bytes"}


@dataclass(frozen=True, eq=False)
class Route:
    method: str
    path: str
    handler: Callable[[Service, Call, Decoded], Reply]
    summary: str
    scopes: tuple[Scope, ...]
    """A key needs one of these. With none, the route is public."""
    place: Place
    request: requests.RequestSchema = requests.NOTHING
    answers: tuple[Any, ...] = ()
    """The schemas of its JSON answers, and the media types of its others."""
    status: int = 200
    tag: str | None = None
    """Its heading in the OpenAPI document, where the path does not tell."""
    examples: Mapping[str, Any] = field(default_factory=dict)
    """JSON bodies by title. Each works as it stands on a server with the example models."""
    parameters: Mapping[str, str] = field(default_factory=dict)
    """Example values for the path and the query."""
    body: Any = None
    """The schema of a JSON body that the handler reads by itself, from `call.body`."""
    failure: Any = None
    """The schema of its errors, where they are not problem reports."""

    @property
    def body_limit(self) -> str:
        return _BODY_LIMITS.get(self.place, "max_predict_bytes")
