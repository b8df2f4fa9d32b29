"""The console: pages for a browser, rendered by the server.

A page is a caller of the HTTP API like any other, though in the same process. It sends an `Ask` to a route with its
visitor's key, and lays out the answer. So scopes, limits and checks are the API's own, heavy work runs where the API
runs it, and any `Ask` can be shown as a curl command. Nothing is kept between requests, so any replica will do.
"""
