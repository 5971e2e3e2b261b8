"""Partitions are UTC days, so each test lives within one."""

import pytest

from dan_platform.domain.partition import today


def once_a_day(build):
    """A fixture that tests share, as with the session's scope, but never from an earlier day."""
    built_on = {}

    @pytest.fixture(name=build.__name__)
    def shared(tmp_path_factory):
        if (day := today()) not in built_on:
            built_on[day] = build(tmp_path_factory)
        return built_on[day]

    return shared
