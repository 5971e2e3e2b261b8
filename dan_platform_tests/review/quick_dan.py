"""The `dan` command for a process of its own, with the shortcuts that a test's own process takes."""

import pytest

from dan_platform.cli import main
from dan_platform_tests import shortcuts

if __name__ == "__main__":
    shortcuts.in_dagster(patch := pytest.MonkeyPatch())
    shortcuts.in_storage(patch)
    main()
