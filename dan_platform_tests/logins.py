"""A private certificate authority and an OAuth server, for products that want both."""

import base64
import ipaddress
import ssl
import threading
import time
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dan_platform_tests.endpoint import Response, http_error
from dan_platform_tests.marker import MARKER

CLIENT = {"BOT_ID": "the-client", "BOT_SECRET": f"secret-{MARKER}"}


def certificates(folder):
    """Writes ca.pem, and a certificate and a key for `server` and for `me`. Returns the server's context."""
    keys, now = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "server", "me")}, datetime.now(UTC)
    for name, key in keys.items():
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("ca", name))
        days = (now - timedelta(days=1), now + timedelta(days=1))
        draft = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *days)
        for extension, is_critical in (
            (x509.BasicConstraints(name == "ca", None), True),
            (x509.KeyUsage(True, *[False] * 4, name == "ca", *[False] * 3), True),
            (x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False),
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(keys["ca"].public_key()), False),
        ):
            draft = draft.add_extension(extension, is_critical)
        pem = serialization.Encoding.PEM
        (folder / f"{name}.pem").write_bytes(draft.sign(keys["ca"], hashes.SHA256()).public_bytes(pem))
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (folder / f"{name}.key").write_bytes(private)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    return context


class Login:
    """Gives tokens at /token, and lets `respond` answer the calls that bring a live one. Each holds the marker."""

    def __init__(self, respond, *, seconds=3600, calls=None, takes="header", clock=time):
        self.respond, self.seconds, self.calls, self.takes, self.clock = respond, seconds, calls, takes, clock
        self.tokens, self.turned_away, self._lock = {}, 0, threading.Lock()

    def __call__(self, call):
        given = call.headers.get("authorization", "")
        with self._lock:
            if call.path.endswith("/token"):
                return self._issue(call, given)
            token = self.tokens.get(given.removeprefix("Bearer "))
            if not token or self.clock.time() > token["until"] or token["calls"] == 0:
                self.turned_away += 1
                return http_error(401, message=f"{given} has lapsed")
            token["calls"] = token["calls"] and token["calls"] - 1
        return self.respond(call)

    def _issue(self, call, given):
        by_header = base64.b64decode(given.removeprefix("Basic ")).decode().split(":")
        client = by_header if self.takes == "header" else [call.body.get(f"client_{key}") for key in ("id", "secret")]
        if client != list(CLIENT.values()) or call.body["grant_type"] != "client_credentials":
            return Response(401, {"error": "invalid_client", "error_description": f"not {client}"})
        self.tokens[token := f"{MARKER}-{len(self.tokens)}"] = {
            "until": self.clock.time() + self.seconds,
            "calls": self.calls,
        }
        return Response(200, {"access_token": token, "token_type": "Bearer", "expires_in": str(self.seconds)})
