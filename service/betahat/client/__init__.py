"""The Python client. It imports nothing of the server's, and NumPy or Arrow only for data that needs them.

routes    `Client`: a method for each route
answers   the types of what the methods give
bodies    rows and options as a request
cells     values as JSON, unchanged
session   sending a request, and sending it again where that is safe
jobs      starting a job, waiting for it and cancelling it
errors    what is raised
"""

from betahat.client.errors import ClientError, ServiceError, UnreachableError
from betahat.client.routes import Client

__all__ = ["Client", "ClientError", "ServiceError", "UnreachableError"]
