"""An earlier import path."""

from dan_platform.workflows.sequential import run_sequential_tests

__all__ = ["run_sequential_tests"]
