"""A local server laid out as the providers' are, which can be told to misbehave."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Provider(ThreadingHTTPServer):
    """Serves ``files`` by path. A path that matches a pattern in ``faults`` fails in that way."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.asked, self.posted = {}, {}, [], []
        self.retrieve = None

    def publish(self, folder, under):
        for file in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.files[f"{under}/{file.relative_to(folder).as_posix()}"] = file.read_bytes()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.asked.append(path)
        fault = next(
            (how for pattern, how in self.server.faults.items() if re.search(pattern, path)), None
        )
        body = self.server.files.get(path)
        if body is None or isinstance(fault, int):
            return self.send_error(fault or 404)
        body = {"empty": b"", "page": b"<html>Log in</html>", "short": body[: len(body) // 2]}.get(
            fault, body
        )
        part = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        self.send_response(206 if part else 200)
        if part:
            first, last = int(part[1]), int(part[2] or len(body) - 1)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(body)}")
            body = body[first : last + 1]
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Type", "application/octet-stream")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault == "dropped" else body)
        return None

    do_HEAD = do_GET

    def do_POST(self):
        """The Climate Data Store's job interface: submit, monitor, results, download."""
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["inputs"]
        server.posted.append((self.path.split("/")[-2], request, self.headers["PRIVATE-TOKEN"]))
        job = f"/api/retrieve/v1/jobs/{len(server.posted)}"
        content = server.files[f"{job}.nc"] = server.retrieve(request)
        asset = {
            "href": f"{server.url}{job}.nc",
            "file:size": len(content),
            "type": "application/netcdf",
        }
        server.files[job] = json.dumps({"status": "successful", "links": []}).encode()
        server.files[f"{job}/results"] = json.dumps({"asset": {"value": asset}}).encode()
        reply = json.dumps({"links": [{"rel": "monitor", "href": server.url + job}]}).encode()
        self.send_response(201)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


@contextmanager
def serving():
    with Provider() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
