"""What the shell offers at Tab. It reads only names from files, so that it is quick, and it never fails."""

import os
import re
from contextlib import suppress
from pathlib import Path

import typer

from dan_platform.domain.partition import MODEL_VERSION_PATTERN


def target_names(context: typer.Context) -> list[str]:
    import yaml

    home = context.params.get("home") or context.find_root().params.get("home") or os.environ.get("DAN_HOME") or "."
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError, RecursionError):
        settings = yaml.load((Path(home).expanduser() / "dan.yaml").read_bytes(), yaml.BaseLoader)
        return [name for name in settings["targets"] if re.fullmatch(MODEL_VERSION_PATTERN, name)]
    return []
