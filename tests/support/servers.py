"""Small HTTP servers on loopback."""

import contextlib
import functools
import hashlib
import io
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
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


def serving_index(folder, refused=(), asked=None):
    """A package index of the wheels in a folder. Names in `refused` get 403, and `asked` collects every path."""

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if asked is not None:
                asked.append(self.path)
            if not self.path.startswith("/simple/"):
                return super().send_head()
            name = self.path.split("/")[2]
            files = sorted(folder.glob(f"{name.replace('-', '_')}-[0-9]*"))
            if name in refused or not files:
                return self.send_error(403 if name in refused else 404)
            links = [f'<a href="/{f.name}#sha256={hashlib.sha256(f.read_bytes()).hexdigest()}">x</a>' for f in files]
            page = "\n".join(links).encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Cache-Control", "no-store")
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            return io.BytesIO(page)

        def log_message(self, *arguments):
            pass

    return serving(functools.partial(Handler, directory=folder))
