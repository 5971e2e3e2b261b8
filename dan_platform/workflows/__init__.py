"""Work that takes more than one stage, and knows nothing of Dagster."""
