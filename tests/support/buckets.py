"""Emulated buckets on loopback."""

import contextlib
import http.client
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, quote, urlsplit

import boto3
from gcp_storage_emulator.server import create_server
from moto.server import ThreadedMotoServer

from tests.support.servers import serving

AWS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}


@contextlib.contextmanager
def s3_bucket():
    """Yields the variables that point at it."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    session = boto3.Session("test", "test", region_name="us-east-1")
    session.client("s3", endpoint_url=url).create_bucket(Bucket="bucket")
    try:
        yield {**AWS, "AWS_ENDPOINT_URL": url}
    finally:
        server.stop()


@contextlib.contextmanager
def gcs_bucket(tokens, downloads):
    """The emulator ignores tokens and `ifGenerationMatch`, so a front checks them. `tokens` are prefixes."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    emulator = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    emulator.start()
    lock, create_only = threading.Lock(), {}

    def ask(method, path, body=None, headers=()):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request(method, path, body, dict(headers))
            reply = connection.getresponse()
            return reply.status, reply.getheaders(), reply.read()

    class Front(BaseHTTPRequestHandler):
        def decide(self, body):
            query = {key: values[0] for key, values in parse_qs(urlsplit(self.path).query).items()}
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            if not token.startswith(tuple(tokens)) and "upload_id" not in query:  # that id is its own credential
                return 401, [], b'{"error": {"code": 401, "message": "Invalid Credentials"}}'
            if query.get("alt") == "media":
                downloads.append((token, self.path))
            name = create_only.get(query.get("upload_id"))
            if query.get("ifGenerationMatch") == "0":
                name = json.loads(re.search(rb"\{.*?\}", body)[0])["name"]
            if name and ask("GET", f"/storage/v1/b/bucket/o/{quote(name, safe='')}")[0] == 200:
                return 412, [], b'{"error": {"code": 412, "message": "Precondition Failed"}}'
            status, headers, content = ask(self.command, self.path, body, self.headers.items())
            if session := dict(headers).get("Location"):
                create_only[parse_qs(urlsplit(session).query)["upload_id"][0]] = name
            return status, headers, content

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            with lock:
                status, headers, content = self.decide(body)
            self.send_response(status)
            for name, value in headers:
                if name.lower() != "content-length":
                    self.send_header(name, value.replace(f":{port}/", f":{self.server.server_port}/"))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_DELETE = relay

        def log_message(self, *arguments):
            pass

    try:
        with serving(Front) as url:
            yield {"CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": f"{url}/storage/v1/"}
    finally:
        emulator.stop()
