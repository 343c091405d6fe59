"""A git server on loopback that demands a token: git's own http-backend behind a check."""

import base64
import os
import subprocess
from http.server import BaseHTTPRequestHandler

from tests.support.servers import serving


def serving_git(folder, tokens):
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
            if login.partition(":")[2] not in tokens:
                return self.reply(401, ['WWW-Authenticate: Basic realm="git"'], b"")
            path, _, query = self.path.partition("?")
            variables = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(folder),
                "GIT_HTTP_EXPORT_ALL": "1",
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "REQUEST_METHOD": self.command,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            }
            output = subprocess.run(["git", "http-backend"], input=body, env=variables, capture_output=True).stdout
            headers, _, content = output.partition(b"\r\n\r\n")
            self.reply(200, headers.decode().splitlines(), content)

        def reply(self, status, headers, content):
            self.send_response(status)
            for header in (*headers, f"Content-Length: {len(content)}"):
                self.send_header(*header.split(": ", 1))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = answer

        def log_message(self, *arguments):
            pass

    return serving(Handler)
