"""The database: model versions with their artifacts, and API keys."""
