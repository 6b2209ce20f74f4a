"""A web server on this machine, for tests of the real download path."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class CutOff(NamedTuple):
    """A reply that stops half-way, with or without having announced its length."""

    content: bytes
    announced: bool = True


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        reply = self.server.files.get(self.path, 404)
        if isinstance(reply, int):
            self.send_error(reply)
            return
        content, announced = reply if isinstance(reply, CutOff) else (reply, True)
        self.send_response(200)
        if announced:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if isinstance(reply, CutOff) else content)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """A server whose ``files`` maps a path to bytes, a :class:`CutOff` or an HTTP status."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def refusing():
    """The address of a port that is held here but never answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
