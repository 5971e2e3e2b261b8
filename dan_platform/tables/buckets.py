"""A prefix in an S3-compatible bucket.

Every client is given its keys, region and endpoint, so that none goes looking for them at an instance metadata address.
"""

import base64
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, NamedTuple

from dan_platform.domain.errors import DanError, InputError, StoppedError
from dan_platform.tables.folders import Entry, Location, Role

DEFAULT_REGION = "us-east-1"

_CONNECT_SECONDS = 5
_ATTEMPTS = 3
_SWAP_ATTEMPTS = 10
_DELETED_AT_ONCE = 1000
_SOURCES_OF_A_ROLE = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_PROFILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_METADATA_OFF, _METADATA_ADDRESS = "AWS_EC2_METADATA_DISABLED", "AWS_EC2_METADATA_SERVICE_ENDPOINT"


@dataclass(frozen=True)
class BucketKeys:
    source: str
    """Where they come from, in words."""
    key_id: str = field(repr=False)
    secret: str = field(repr=False)
    token: str | None = field(repr=False)


def _keys_of_role(store: str) -> BucketKeys | None:
    """The keys of the role that the environment names, renewed before they lapse. Nothing is asked unbidden."""
    is_off = os.environ.get(_METADATA_OFF, "").lower()
    may_ask_machine = is_off == "false" or (is_off != "true" and bool(os.environ.get(_METADATA_ADDRESS)))
    if not (may_ask_machine or any(map(os.environ.get, _SOURCES_OF_A_ROLE))):
        return None

    from botocore.exceptions import BotoCoreError, ClientError

    variables = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    try:
        role = _role(may_ask_machine, variables, os.getpid())
        keys = role and role.get_frozen_credentials()
    except (BotoCoreError, ClientError, OSError, RuntimeError, ValueError) as error:  # their words can quote a token
        cause = f"this machine's role gave no keys for {store} ({type(error).__name__})"
        raise StoppedError(cause, "check the role and the AWS_ variables that name it; stored data is safe") from None
    return BucketKeys("of this machine's role", keys.access_key, keys.secret_key, keys.token) if keys else None


@cache
def _role(may_ask_machine: bool, _variables: object, _process: int) -> Any:
    from botocore.session import Session

    sources = Session().get_component("credential_provider")
    if not may_ask_machine:
        sources.remove("iam-role")
    return sources.load_credentials()


class Revision(NamedTuple):
    content: bytes
    etag: str
    age: float
    """In seconds, by the bucket's clock, since the machines' may differ."""


@dataclass(frozen=True)
class Bucket(Location):
    name: str
    prefix: str
    role: Role
    endpoint: str
    region: str

    @classmethod
    def at(cls, url: str, role: Role, endpoint: str | None = None, region: str | None = None) -> "Bucket":
        name, _, prefix = url.removeprefix("s3://").partition("/")
        region = region or DEFAULT_REGION
        return cls(name, prefix.strip("/"), role, endpoint or f"https://s3.{region}.amazonaws.com", region)

    @property
    def url(self) -> str:
        return f"s3://{self.name}/{self.prefix}".rstrip("/")

    def child(self, name: str) -> "Bucket":
        return replace(self, prefix=self._key(name))

    def read(self, name: str) -> bytes | None:
        return found.content if (found := self.revision_of(name)) else None

    def revision_of(self, name: str) -> Revision | None:
        with self._client("read") as client:
            try:
                found = client.get_object(Bucket=self.name, Key=self._key(name))
            except client.exceptions.NoSuchKey:
                return None
            # A proxy may add a second date.
            now = parsedate_to_datetime(found["ResponseMetadata"]["HTTPHeaders"]["date"].partition("GMT")[0] + "GMT")
            return Revision(bytes(found["Body"].read()), found["ETag"], (now - found["LastModified"]).total_seconds())

    def write(self, name: str, content: bytes) -> None:
        with self._client("write to") as client:
            client.put_object(Bucket=self.name, Key=self._key(name), Body=content)

    def create(self, name: str, content: bytes) -> bool:
        return self.swap(name, None, content)

    def swap(self, name: str, seen: Revision | None, content: bytes) -> bool:
        """Store the object only if it is still as it was seen, or still absent. Returns whether this call did."""
        condition = {"IfMatch": seen.etag} if seen else {"IfNoneMatch": "*"}
        with self._client("write to") as client:
            for attempt in range(1, _SWAP_ATTEMPTS + 1):
                try:
                    client.put_object(Bucket=self.name, Key=self._key(name), Body=content, **condition)
                    return True
                except client.exceptions.ClientError as error:
                    if _status(error) == 412 or isinstance(error, client.exceptions.NoSuchKey):
                        break
                    if _status(error) != 409 or attempt == _SWAP_ATTEMPTS:  # 409: a race that neither has won yet
                        raise
        return False

    def entries(self, after: str = "") -> list[Entry]:
        start = self._key("")
        bounds = {"Prefix": start} | ({"StartAfter": start + after} if after else {})
        with self._client("list") as client:
            return [
                Entry(item["Key"].removeprefix(start), item["Size"], item["LastModified"].timestamp())
                for page in client.get_paginator("list_objects_v2").paginate(Bucket=self.name, **bounds)
                for item in page.get("Contents", [])
                if not item["Key"].endswith("/")  # a console's stand-in for a folder
            ]

    def delete(self, names: Iterable[str]) -> None:
        keys = [{"Key": self._key(name)} for name in names]
        with self._client("delete from") as client:
            for start in range(0, len(keys), _DELETED_AT_ONCE):
                batch = {"Objects": keys[start : start + _DELETED_AT_ONCE], "Quiet": True}
                if errors := client.delete_objects(Bucket=self.name, Delete=batch).get("Errors"):
                    raise self.refusal("delete from", errors[0].get("Code", "no code"))

    def storage_options(self) -> dict[str, str]:
        """Delta Lake's options. It takes from the environment whatever is not given here."""
        keys = self._keys()
        return {
            "AWS_ACCESS_KEY_ID": keys.key_id,
            "AWS_SECRET_ACCESS_KEY": keys.secret,
            "AWS_REGION": self.region,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ALLOW_HTTP": str(self.endpoint.startswith("http://")).lower(),
            "AWS_EC2_METADATA_DISABLED": "true",
            "conditional_put": "etag",  # of two writers that commit the same version, one is told that it lost
            "connect_timeout": f"{_CONNECT_SECONDS}s",
            "max_retries": str(_ATTEMPTS),
        } | ({"AWS_SESSION_TOKEN": keys.token or ""} if keys.token or os.environ.get("AWS_SESSION_TOKEN") else {})

    def refusal(self, action: str, code: str) -> DanError:
        cause = f"the keys {self._keys().source} may not {action} the {self.role} at {self} ({code})"
        return InputError(cause, f"set {self._own_prefix}_ACCESS_KEY_ID and its secret to keys that may")

    def distrust(self) -> DanError:
        cause = f"{self.endpoint}, which holds the {self.role}, has a certificate that is not trusted"
        return InputError(cause, "set SSL_CERT_FILE to a file that holds its authority's certificate")

    def outage(self, detail: str) -> DanError:
        cause = f"the {self.role} at {self} cannot be reached through {self.endpoint} ({detail})"
        return StoppedError(cause, "run the same command once it answers; stored data is safe")

    @property
    def _own_prefix(self) -> str:
        return f"DAN_{self.role.upper()}"

    def _key(self, name: str) -> str:
        return f"{self.prefix}/{name}" if self.prefix else name

    def _keys(self) -> BucketKeys:
        own, store = self._own_prefix, f"the {self.role} at {self}"
        for prefix in (own, "AWS"):
            variable = f"{prefix}_ACCESS_KEY_ID"
            if key_id := os.environ.get(variable):
                if not (secret := os.environ.get(f"{prefix}_SECRET_ACCESS_KEY")):
                    raise InputError(f"{variable} is set without its secret", f"set {prefix}_SECRET_ACCESS_KEY")
                return BucketKeys(f"in {variable}", key_id, secret, os.environ.get(f"{prefix}_SESSION_TOKEN") or None)
        if keys := _keys_of_role(store):
            return keys
        remedy = f"set {own}_ACCESS_KEY_ID and {own}_SECRET_ACCESS_KEY, or the AWS_ pair, or {_METADATA_OFF}=false"
        raise InputError(f"there are no keys for {store}", f"{remedy} for an EC2 machine's role")

    @contextmanager
    def _client(self, action: str) -> Iterator[Any]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield _connect(self.endpoint, self.region, self._keys(), os.getpid())
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "no code")
            if code == "NoSuchBucket":
                cause = f"{self.endpoint} has no bucket {self.name} for the {self.role}"
                raise InputError(cause, "check the name and the endpoint, or create the bucket") from None
            if _status(error) >= 500 or _status(error) in (408, 409, 429):
                raise self.outage(code) from None
            if _status(error) in (401, 403) or "Token" in code:  # a lapsed session is a 400
                raise self.refusal(action, code) from None
            cause = f"{self.endpoint} refused a request to {action} the {self.role} at {self} ({code})"
            raise InputError(cause, "check the endpoint and the region, and that the server speaks S3") from None
        except BotoCoreError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise self.distrust() from None
            raise self.outage(type(error).__name__) from None


def _status(error: Any) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500))


@cache
def _connect(endpoint: str, region: str, keys: BucketKeys, _process: int) -> Any:
    """A client for this process, since a forked one must not share its parent's connections."""
    from botocore.config import Config
    from botocore.session import Session

    config = Config(
        connect_timeout=_CONNECT_SECONDS,
        defaults_mode="legacy",  # "auto" would ask the instance metadata address for the region
        retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
        s3={"addressing_style": "path"},
        request_checksum_calculation="when_required",  # not every compatible server takes the newer checksums
    )
    client = Session().create_client(
        "s3",
        region_name=region,
        endpoint_url=endpoint,
        aws_access_key_id=keys.key_id,
        aws_secret_access_key=keys.secret,
        aws_session_token=keys.token,
        config=config,
        verify=os.environ.get("AWS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE"),  # Delta Lake reads the second
    )
    client.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
    return client


def _add_md5(request: Any, **_: object) -> None:
    """Adds Content-MD5. botocore sends only CRC32, and some servers, such as older MinIO, then delete nothing."""
    digest = hashlib.md5(request.body, usedforsecurity=False).digest()
    request.headers["Content-MD5"] = base64.b64encode(digest).decode()
