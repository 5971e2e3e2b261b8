"""Servers bind to loopback, and nothing calls home."""

import os
import socket

from dan_platform.domain.errors import InputError

HOST = "127.0.0.1"


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = f"port {port} cannot be used ({os.strerror(error.errno or 0)})"
        raise InputError(cause, "choose another with --port") from None


_SWITCHES = {
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # otherwise litellm loads any .env file that it finds
    "ORT_DISABLE_TELEMETRY": "1",
}


def switch_off_telemetry() -> None:
    """Libraries read these at import, so the package calls this before it imports any of them."""
    os.environ.update(_SWITCHES)
