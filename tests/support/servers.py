"""Small HTTP servers on loopback."""

import contextlib
import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serving_folder(folder, authorization=None):
    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if authorization and self.headers.get("Authorization") != authorization:
                return self.send_error(401)
            return super().send_head()

        def log_message(self, *arguments):
            pass

    return serving(functools.partial(Handler, directory=folder))
