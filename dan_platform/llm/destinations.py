"""Keeps text from any address that vault.allowed_endpoints does not list."""

import ipaddress
import urllib.request
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from yarl import URL

from dan_platform.config.addresses import without_credentials
from dan_platform.domain.errors import InputError

_SETTING = "vault.allowed_endpoints"


def proxy_for(url: str) -> str | None:
    """The proxy that HTTP_PROXY, HTTPS_PROXY or ALL_PROXY names, unless NO_PROXY lists the host, its port or range."""
    parts, proxies = urlsplit(url), urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or _is_exempt(url):
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        cause = f"the environment names a proxy for {parts.scheme} that does not speak HTTP"
        raise InputError(cause, f"set {parts.scheme.upper()}_PROXY to an http:// address, or add the host to NO_PROXY")
    return proxy


def is_exempt_by_port_or_range(url: str) -> bool:
    """Whether NO_PROXY exempts it by a port or a range. litellm reads only host names, and would use the proxy."""
    return _is_exempt(url) and not urllib.request.proxy_bypass(urlsplit(url).hostname or "")


def _is_exempt(url: str) -> bool:
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    for entry in urllib.request.getproxies().get("no", "").split(","):
        with suppress(ValueError):  # the standard library reads names, but no ranges
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(" []"), strict=False):
                return True
    return bool(urllib.request.proxy_bypass(f"{host}:{port}"))


@dataclass(frozen=True)
class Destinations:
    name: str
    """The endpoint's place in dan.yaml."""
    allowed: Sequence[str] | None
    """None allows any address."""

    def require(self, address: str | None) -> None:
        if self.allowed is None:
            return
        if address is None:
            cause = f"{self.name} has no api_base to hold against {_SETTING}, so nothing was sent to it"
            raise InputError(cause, "give it one that the list allows")
        if refusal := self.refusal(address):
            raise refusal

    def refusal(self, address: str) -> InputError | None:
        """Why no text may go there, if none may. A proxy can read the text too, so it must be listed as well."""
        if self.allowed is None:
            return None
        if not self._allows(address):
            return self._refused(f"{self.name} would send text to", address, "list it, or change the address")
        if (proxy := proxy_for(address)) and not self._allows(proxy):
            remedy = "list the proxy, or add the endpoint's host to NO_PROXY"
            return self._refused(f"{self.name} would send text through the proxy", proxy, remedy)
        return None

    def _allows(self, address: str) -> bool:
        try:
            url = URL(address)
            steps = _steps(url)
            return ".." not in steps and any(
                (url.scheme, url.raw_host, url.port) == (listed.scheme, listed.raw_host, listed.port)
                and steps[: len(_steps(listed))] == _steps(listed)
                for listed in map(URL, self.allowed or ())
            )
        except ValueError:
            return False

    def _refused(self, deed: str, address: str, remedy: str) -> InputError:
        return InputError(f"{deed} {without_credentials(address)}, which {_SETTING} does not allow", remedy)


def _steps(url: URL) -> list[str]:
    """The parts of its path, as a lenient server would read them."""
    return [step for step in unquote(url.raw_path).replace("\\", "/").split("/") if step]
