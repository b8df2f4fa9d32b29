"""The service's own failures. Those of data and options are in `betahat_models.errors`.

BetahatError
├── NotFoundError          no such model, version, alias, job, data set, plot or key
├── ConflictError          what is stored does not allow it
├── StoreError             the database cannot be opened or written just now
│   └── DiskFullError      its disk has no room
├── BusyError              too much work is waiting, or a worker was lost
│   └── StoppingError      the process is shutting down
├── RateLimitError         a key has made too many requests
├── SlowUploadError        a body took too long to arrive
├── UnauthenticatedError   no valid key
└── ForbiddenError         the key lacks the scope, or a foreign page sent the request
"""

from betahat_models.core.errors import BetahatError


class NotFoundError(BetahatError):
    pass


class ConflictError(BetahatError):
    pass


class StoreError(BetahatError):
    pass


class DiskFullError(StoreError):
    pass


class BusyError(BetahatError):
    pass


class StoppingError(BusyError):
    def __init__(self) -> None:
        super().__init__("shutting_down", "the server is shutting down, and cannot wait for this work; try again")


class RateLimitError(BetahatError):
    def __init__(self, detail: str, wait_seconds: float) -> None:
        super().__init__("rate_limited", detail)
        self.wait_seconds = wait_seconds


class SlowUploadError(BetahatError):
    pass


class UnauthenticatedError(BetahatError):
    pass


class ForbiddenError(BetahatError):
    pass
