"""One `APIRouter` for each resource. An endpoint calls one operation.

An endpoint that only waits for the database is a plain function, which FastAPI runs in a thread. Any other hands its
work to `Workers`. Where decoding or encoding is heavy too, all three steps are the `run_` function right below it.
"""
