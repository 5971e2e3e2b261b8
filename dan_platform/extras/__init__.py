"""What builds on the pipeline. Neither the core nor a stage imports any of it."""
