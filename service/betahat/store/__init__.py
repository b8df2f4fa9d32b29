"""The database: model versions with their artifacts, aliases, jobs and API keys. Replicas share nothing else."""
