from collections.abc import Callable
from pathlib import Path

import pytest

from dan_platform.domain.errors import InputError
from dan_platform.readers.prompts import read_prompts
from dan_platform.readers.records import ReadOptions

MARKER = "zanzibar"


@pytest.fixture
def save(tmp_path: Path) -> Callable[..., Path]:
    def write(content: str | bytes, name: str = "prompts.csv") -> Path:
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(save):
    """Reads a path, or content saved under a name. The keywords are ReadOptions."""

    def run(content, name="prompts.csv", reader=read_prompts, **options):
        return reader(content if isinstance(content, Path) else save(content, name), ReadOptions(**options))

    return run


@pytest.fixture
def scripts(read):
    def run(*args, **options):
        return [[turn.expose() for turn in record.script] for record in read(*args, **options).records]

    return run


@pytest.fixture
def refusal(read):
    """The message of the error, which must be one line, with no chain and without the marker word."""

    def run(*args, **options):
        with pytest.raises(InputError) as caught:
            read(*args, **options)
        error = caught.value
        assert error.__cause__ is None
        assert error.__context__ is None
        assert str(error).isprintable()
        assert MARKER not in str(error).lower()
        return str(error)

    return run
