import secrets

import pytest

from dan_platform.tables.folders import Folder
from dan_platform_tests.s3 import S3Server


@pytest.fixture(scope="session")
def s3_server():
    with S3Server() as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    s3_server.use(monkeypatch)
    return s3_server


@pytest.fixture
def bucket(s3):
    return s3.place(f"b{secrets.token_hex(4)}")


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    return Folder(tmp_path / "place") if request.param == "folder" else request.getfixturevalue("bucket").child("a/b")
