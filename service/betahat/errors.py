"""The service's own failures. Those of data and options are in `betahat_models.core.errors`."""

from betahat_models.core.errors import BetahatError


class NotFoundError(BetahatError):
    """There is no such model, version, alias, job, data set, plot or key."""


class ConflictError(BetahatError):
    """What is stored does not allow it."""


class StoreError(BetahatError):
    """The database cannot be opened or written just now."""


class DiskFullError(StoreError):
    """Its disk has no room."""


class BusyError(BetahatError):
    """Too much work is waiting, or a worker was lost."""


class StoppingError(BusyError):
    def __init__(self) -> None:
        super().__init__("shutting_down", "the server is shutting down, and cannot wait for this work; try again")


class RateLimitError(BetahatError):
    def __init__(self, detail: str, wait_seconds: float) -> None:
        super().__init__("rate_limited", detail)
        self.wait_seconds = wait_seconds


class SlowUploadError(BetahatError):
    """A body took too long to arrive."""


class UnauthenticatedError(BetahatError):
    """The caller has no valid key."""


class ForbiddenError(BetahatError):
    """The key lacks the scope, or a foreign page sent the request."""
