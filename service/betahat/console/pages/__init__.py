"""One `APIRouter` for each part of the console."""
