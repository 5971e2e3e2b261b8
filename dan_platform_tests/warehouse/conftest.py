import atexit
import secrets
from functools import cache

import pytest

from dan_platform.tables.folders import Folder
from dan_platform_tests.s3 import S3Server


@cache
def _server():
    """A session's fixture would start again for each folder that imports it."""
    atexit.register((server := S3Server()).close)
    return server


@pytest.fixture
def s3(monkeypatch):
    _server().use(monkeypatch)
    return _server()


@pytest.fixture
def bucket(s3):
    return s3.place(f"b{secrets.token_hex(4)}")


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    return Folder(tmp_path / "place") if request.param == "folder" else request.getfixturevalue("bucket").child("a/b")
