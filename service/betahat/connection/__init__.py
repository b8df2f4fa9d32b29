"""A short way through HTTP/1.1 for the usual request, over which uvicorn's own protocol takes longer than we do.

The usual request is a GET or POST on a connection that stays open, whose head came in one piece and whose body is
small and of a stated length. At the first request of any other kind, or with any fault, the connection and the bytes
so far go to uvicorn's protocol for good. Both use the same parser, and run the same application.
"""

from betahat.connection.protocol import Connection

__all__ = ["Connection"]
