"""One `APIRouter` for each resource. An endpoint calls one operation.

An endpoint that only waits for the database is a plain function, which FastAPI runs in a thread. Any other hands its
work to `Workers`. If it takes rows, the task that decodes them stands right below it, as `run_` and its name.
"""
