"""Studies that are built once. Each test gets a copy, and an endpoint at the address that the study has pinned."""

import shutil

import pytest

from dan_platform.domain.partition import today
from dan_platform_tests.endpoint import Endpoint
from dan_platform_tests.stages.judging.studies import judge_study


@pytest.fixture(scope="session")
def lasting_endpoint():
    server = Endpoint()
    yield server, server.respond
    server.close()


@pytest.fixture
def endpoint(lasting_endpoint):
    server, server.respond = lasting_endpoint
    server.calls.clear()
    return server


def built_once(build):
    """A fixture that gives `dan` the study which `build` makes, and the endpoint the replies that it scripted."""
    built = {}

    @pytest.fixture(name=build.__name__)
    def copy(dan, tmp_path_factory):
        if (key := (today(), dan.endpoint.url)) not in built:
            build(dan)
            built[key] = shutil.copytree(dan.folder, tmp_path_factory.mktemp("built") / "copy"), dan.endpoint.respond
        folder, dan.endpoint.respond = built[key]
        shutil.rmtree(dan.home)
        shutil.copytree(folder, dan.folder, dirs_exist_ok=True)
        dan.endpoint.calls.clear()
        return dan

    return copy


@built_once
def judged(dan):
    judge_study(dan)
