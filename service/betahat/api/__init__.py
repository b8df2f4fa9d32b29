"""The HTTP API. Start at `routers/`, which has one `APIRouter` for each resource."""
