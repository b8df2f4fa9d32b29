"""The Python client. It imports nothing of the server's, and NumPy or Arrow only for data that needs them.

routes    `Client`: a method for each route
answers   the types of what the methods give and raise
bodies    rows and options as a request
session   sending a request, repeating it where that is safe, and waiting for its job
"""

from betahat.client.answers import ClientError, ServiceError, UnreachableError
from betahat.client.routes import Client

__all__ = ["Client", "ClientError", "ServiceError", "UnreachableError"]
