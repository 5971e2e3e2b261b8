"""An earlier import path."""

from dan_platform.workflows.importing import ResultsSummary, import_results

__all__ = ["ResultsSummary", "import_results"]
