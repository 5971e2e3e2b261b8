"""Partitions are UTC days, so a test, and every process that it starts, stays on the day on which it began."""

import os
from datetime import date

from dan_platform.domain import leases, partition

partition.today = lambda: date.fromisoformat(os.environ.get("DAN_TEST_DAY") or str(partition.now().date()))
leases.SECONDS = float(os.environ.get("DAN_TEST_LEASE_SECONDS") or leases.SECONDS)
