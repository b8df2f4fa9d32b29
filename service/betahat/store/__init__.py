"""The database: versions with their artifacts, aliases, jobs, records, API keys and what is known of data sets."""
