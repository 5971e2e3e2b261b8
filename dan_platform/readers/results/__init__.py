"""Trials that another tool recorded: garak, promptfoo, Inspect, or any table."""
