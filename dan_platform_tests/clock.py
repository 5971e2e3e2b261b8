"""Partitions are UTC days, so each test lives within one.

DuckDB, SQLite, PostgreSQL and the commands that tests start each read the system's clock, so none is faked. A test
that could reach midnight waits for it instead.
"""

from datetime import datetime, time, timedelta

import pytest

from dan_platform.domain.partition import today


def seconds_to_wait(moment, *, is_long):
    midnight = datetime.combine(moment.date() + timedelta(days=1), time(), moment.tzinfo)
    left = (midnight - moment).total_seconds()
    return left + 1 if left < (600 if is_long else 180) else 0


def once_a_day(build):
    """A fixture that tests share, as with the session's scope, but never from an earlier day."""
    built_on = {}

    @pytest.fixture(name=build.__name__)
    def shared(tmp_path_factory):
        if (day := today()) not in built_on:
            built_on[day] = build(tmp_path_factory)
        return built_on[day]

    return shared
