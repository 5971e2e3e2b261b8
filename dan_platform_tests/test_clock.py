from datetime import datetime

import pytest

from dan_platform_tests.clock import seconds_to_wait


@pytest.mark.parametrize(
    ("moment", "usual", "long"), [("00:00", 0, 0), ("23:49", 0, 0), ("23:55", 0, 301), ("23:59", 61, 61)]
)
def test_no_test_starts_shortly_before_midnight(moment, usual, long):
    start = datetime.fromisoformat(f"2026-12-31T{moment}Z")
    assert [seconds_to_wait(start, is_long=is_long) for is_long in (False, True)] == [usual, long]
