"""A Hugging Face hub on loopback with one repository, for the real client to download from."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee".ljust(40, "0")


@contextlib.contextmanager
def serving(name, files):
    """Yields what HF_ENDPOINT should be. `files` has the content of each path, at every revision."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.name, server.files = name, files
        server.ids = {path: hashlib.sha1(content).hexdigest() for path, content in files.items()}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield "http://{}:{}".format(*server.server_address)
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        status, headers, body = self._answer(unquote(urlsplit(self.path).path))
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body), "X-Repo-Commit": COMMIT}).items():
            self.send_header(*header)
        self.end_headers()
        return body

    def _answer(self, target):
        name, files, ids = self.server.name, self.server.files, self.server.ids
        if target.startswith(f"/api/models/{name}/tree/"):
            tree = [
                {"type": "file", "path": path, "size": len(files[path]), "oid": ids[path]} for path in files
            ]
            return 200, {}, json.dumps(tree).encode()
        if target.startswith(f"/api/models/{name}"):
            siblings = [{"rfilename": path} for path in files]
            return 200, {}, json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode()
        if not target.startswith(f"/{name}/resolve/"):
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        path = target.removeprefix(f"/{name}/resolve/").partition("/")[2]
        if path not in files:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        return 200, {"ETag": f'"{ids[path]}"'}, files[path]

    def log_message(self, *_):
        pass
