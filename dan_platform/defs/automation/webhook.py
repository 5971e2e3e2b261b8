"""Posts notices to a Slack-compatible webhook. Each waits in the study's folder until the hook has taken it."""

import html
import json
import time
from datetime import datetime, timedelta
from typing import Any

import dagster as dg

from dan_platform.defs.automation.notices import find_notices
from dan_platform.defs.names import Names
from dan_platform.defs.servers import read_secret
from dan_platform.domain.errors import InputError, IntegrityError, StoppedError
from dan_platform.domain.files import replace_file
from dan_platform.domain.partition import now
from dan_platform.study.folder import Study

LEDGER = "notices.json"

_SECONDS_FOR_A_POST = 10
_SECONDS_FOR_A_TICK = 20  # Dagster gives a sensor a minute


def send_notices(study: Study, instance: dg.DagsterInstance, names: Names) -> int:
    """Returns how many were sent. The ledger is not a sensor's cursor, so that it outlasts a move to PostgreSQL."""
    with study.lock("notices"):
        ledger = _read(study)
        told = set(ledger["told"])
        for notice in find_notices(study, instance, names, datetime.fromisoformat(ledger["since"]), told):
            if not told.issuperset(notice.keys):
                told.update(notice.keys)
                ledger["waiting"] += [notice.text] if notice.text else []
        if len(told) > len(ledger["told"]) or not (study.home / LEDGER).exists():
            ledger["told"] = sorted(told)
            _write(study, ledger)
        sent, deadline = 0, time.monotonic() + _SECONDS_FOR_A_TICK
        while ledger["waiting"] and time.monotonic() < deadline:
            post(study, ledger["waiting"].pop(0))
            _write(study, ledger)
            sent += 1
    return sent


def post(study: Study, text: str) -> None:
    """The address is a password, so no error quotes it."""
    import httpx

    variable = study.settings.webhook.url_env
    if variable is None:
        raise InputError("dan.yaml names no webhook", "set webhook.url_env to the variable that holds its address")
    address = read_secret(variable, "webhook.url_env").strip()
    message = {"text": html.escape(f"[{study.home.name}] {text}", quote=False)}  # Slack reads <...> as a link or a ping
    try:
        response = httpx.post(address, json=message, timeout=_SECONDS_FOR_A_POST)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise InputError("the variable that webhook.url_env names holds no web address", "correct it") from None
    except httpx.HTTPError as error:
        trouble = f"cannot be reached ({type(error).__name__})"
    else:
        if response.is_success:
            return
        trouble = f"answered {response.status_code}"
    raise StoppedError(f"the webhook {trouble}", "check its address; notices wait until it takes them")


def _read(study: Study) -> dict[str, Any]:
    path = study.home / LEDGER
    if not path.exists():
        return {"since": (now() - timedelta(days=1)).isoformat(), "told": [], "waiting": []}
    try:
        ledger = json.loads(path.read_bytes())
        return {key: ledger[key] for key in ("since", "told", "waiting")}
    except (ValueError, KeyError, TypeError):
        raise IntegrityError(f"{path} is damaged", "delete it, and recent notices are sent again") from None


def _write(study: Study, ledger: dict[str, Any]) -> None:
    replace_file(study.home / LEDGER, json.dumps(ledger, indent=2).encode())
