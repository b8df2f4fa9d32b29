"""The betahat service, and its client. Only these names are public.

They load on first use, so a server starts without httpx.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from betahat.client import Client, ClientError, ServiceError, UnreachableError

__all__ = ["Client", "ClientError", "ServiceError", "UnreachableError"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'betahat' has no attribute {name!r}")
    return getattr(importlib.import_module("betahat.client"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
