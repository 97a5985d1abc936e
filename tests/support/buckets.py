"""Mock servers on the loopback address: S3 in full, and of Google and Azure enough to read one file."""

import json
import logging
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from moto.server import create_backend_app
from pyarrow import fs
from werkzeug import Request, Response
from werkzeug.serving import make_server

ACCESS_KEY, SECRET_KEY = "AKIAMOCKACCESS", "mock/secret+key"


@contextmanager
def serving(application):
    """Yields the server's URL."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        thread.join()


class MockS3:
    """moto, with a check of the access key and a count of what is sent."""

    def __init__(self):
        self._moto = create_backend_app("s3")
        self.endpoint = None
        self.bytes_sent = Counter()  # By path.

    def __call__(self, request, respond):
        credential = request.get("HTTP_AUTHORIZATION", "").partition("Credential=")[2].partition("/")[0]
        if credential != ACCESS_KEY:  # As Amazon does, the refusal quotes the key.
            respond("403 Forbidden", [("Content-Type", "application/xml")])
            message = f"The key {credential} is not in our records"
            return [f"<Error><Code>InvalidAccessKeyId</Code><Message>{message}</Message></Error>".encode()]
        body = b"".join(self._moto(request, respond))
        self.bytes_sent[request["PATH_INFO"]] += len(body)
        return [body]

    @property
    def options(self):
        return {
            "aws_endpoint_url": self.endpoint,
            "aws_region": "us-east-1",
            "aws_access_key_id": ACCESS_KEY,
            "aws_secret_access_key": SECRET_KEY,
            "aws_allow_http": "true",
        }

    def upload(self, top: Path, bucket: str) -> None:
        """One file, or all that a folder holds."""
        folder, paths = (top, top.rglob("*")) if top.is_dir() else (top.parent, [top])
        files = fs.S3FileSystem(
            access_key=ACCESS_KEY,
            secret_key=SECRET_KEY,
            region="us-east-1",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )
        files.create_dir(bucket)
        for path in filter(Path.is_file, paths):
            fs.copy_files(str(path), f"{bucket}/{path.relative_to(folder)}", destination_filesystem=files)


@contextmanager
def mock_s3():
    server = MockS3()
    with serving(server) as server.endpoint:
        yield server


def _in_range(content, asked, headers):
    start, _, last = (asked or "bytes=0-").removeprefix("bytes=").partition("-")
    piece = content[int(start) : int(last) + 1 if last else None]
    place = {"Content-Range": f"bytes {start}-{int(start) + len(piece) - 1}/{len(content)}"}
    return Response(piece, 206, headers | place) if asked else Response(content, 200, headers)


def mock_google(name, content, token):
    entry = {"name": name, "bucket": "data", "size": str(len(content)), "updated": "2024-01-01T00:00:00Z"}

    @Request.application
    def respond(request):
        if request.headers.get("Authorization") != f"Bearer {token}":
            return Response(json.dumps({"error": {"message": "Invalid Credentials"}}), 401)
        if request.path.endswith("/b/data/o"):
            return Response(json.dumps({"items": [entry] * name.startswith(request.args.get("prefix", ""))}))
        if not request.path.endswith(f"/o/{name}"):
            return Response("{}", 404)
        if request.args.get("alt") == "media":
            return _in_range(content, request.headers.get("Range"), {"x-goog-generation": "1"})
        return Response(json.dumps(entry))

    return respond


def mock_azure(name, content, signature):
    day = "Mon, 01 Jan 2024 00:00:00 GMT"
    headers = {"Last-Modified": day, "x-ms-creation-time": day, "ETag": "1", "x-ms-blob-type": "BlockBlob"}
    headers["x-ms-server-encrypted"] = "true"
    entry = (
        f"<Blob><Name>{name}</Name><Properties><Last-Modified>{day}</Last-Modified>"
        f"<Content-Length>{len(content)}</Content-Length></Properties></Blob>"
    )

    @Request.application
    def respond(request):
        if request.args.get("sig") != signature:
            return Response("", 403, {"x-ms-error-code": "AuthenticationFailed"})
        if request.args.get("action") == "getAccessControl":  # An account without hierarchical names.
            return Response("", 400)
        if request.args.get("comp") == "list":
            entries = entry * name.startswith(request.args.get("prefix", ""))
            return Response(f"<EnumerationResults><Blobs>{entries}</Blobs></EnumerationResults>")
        if request.path != f"/me/data/{name}":
            return Response("", 404)
        return _in_range(content, request.headers.get("x-ms-range"), headers)

    return respond
