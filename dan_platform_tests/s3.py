"""An S3 server (moto) on loopback, in a process of its own, with dummy keys.

    with S3Server() as s3:
        monkeypatch.setenv(...) for each of s3.environment
        s3.bucket("texts")  # s3://texts

A key's id says what it may do: `dummy` anything, `only.NAME` anything in that bucket, `read.NAME` read that bucket.
Like an older MinIO, it deletes in bulk only with a Content-MD5. It knows no session token but `TOKEN`.
"""

import base64
import hashlib
import io
import re
import subprocess
import sys
import threading

from dan_platform.tables.buckets import Bucket
from dan_platform.tables.folders import Role

ANY_BUCKET = "dummy"
SECRET = "dummy-secret"
TOKEN = "dummy-token"


class S3Server:
    def __init__(self, host="127.0.0.1"):
        # Delta Lake can hold the interpreter's lock while it waits, which would starve a server in a thread.
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, host], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.url = f"http://{host}:{int(self._process.stdout.readline())}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": ANY_BUCKET,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

        from botocore.session import Session

        self.client = Session().create_client(
            "s3", "us-east-1", endpoint_url=self.url, aws_access_key_id=ANY_BUCKET, aws_secret_access_key=SECRET
        )

    def use(self, monkeypatch):
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)

    def bucket(self, name):
        self.client.create_bucket(Bucket=name)
        return f"s3://{name}"

    def place(self, name, role=Role.WAREHOUSE):
        """A new bucket, as the product sees it."""
        return Bucket.at(self.bucket(name), role, self.url)

    def objects(self, name):
        """Everything in a bucket, as bytes by key."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=name)
        keys = [item["Key"] for page in pages for item in page.get("Contents", [])]
        return {key: self.client.get_object(Bucket=name, Key=key)["Body"].read() for key in keys}

    def close(self):
        self._process.kill()
        self._process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _is_allowed(request):
    key = re.search(r"Credential=([^/]*)", request.get("HTTP_AUTHORIZATION", ""))
    bucket = request["PATH_INFO"].split("/")[1]
    readers = [f"read.{bucket}"] if request["REQUEST_METHOD"] in ("GET", "HEAD") else []
    return key and key[1] in (ANY_BUCKET, f"only.{bucket}", *readers)


def _fault(request):
    body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
    request["wsgi.input"] = io.BytesIO(body)
    if not _is_allowed(request):
        return "403 Forbidden", "AccessDenied"
    if request.get("HTTP_X_AMZ_SECURITY_TOKEN") not in (None, "", TOKEN):
        return "400 Bad Request", "InvalidToken"
    digest = base64.b64encode(hashlib.md5(body).digest()).decode()
    if request["QUERY_STRING"].startswith("delete") and request.get("HTTP_CONTENT_MD5") != digest:
        return "400 Bad Request", "MissingContentMD5"
    return None


def _serve():
    import logging

    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    moto, one_at_a_time = create_backend_app("s3"), threading.Lock()

    def app(request, respond):
        if fault := _fault(request):
            respond(fault[0], [("Content-Type", "application/xml")])
            return [f"<Error><Code>{fault[1]}</Code><Message>Refused</Message></Error>".encode()]
        with one_at_a_time:  # S3's conditional write is atomic, and moto's is a check and then a write
            return list(moto(request, respond))

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server(sys.argv[1], 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdout.write(f"{server.server_port}\n")
    sys.stdout.flush()
    sys.stdin.read()  # ends with the test process, however that ends


if __name__ == "__main__":
    _serve()
