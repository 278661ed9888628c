"""A stand-in for the Hugging Face Hub on the loopback address, which serves one data set."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

NAME = "owner/puzzles"


class Hub:
    """`commit` adds a commit to the main branch."""

    def __init__(self):
        self.commits, self.requests = {}, []
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, headers, body = hub._answer(unquote(urlsplit(self.path).path))
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body if self.command == "GET" else b"")

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def commit(self, files, card=None):
        sha = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[sha] = files, card or {}
        return sha

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path):
        self.requests.append(path)
        if path.startswith(f"/api/datasets/{NAME}/revision/"):
            sha = path.rpartition("/")[2].replace("main", list(self.commits)[-1])
            if sha not in self.commits:
                return 404, {"X-Error-Code": "RevisionNotFound"}, b"{}"
            files, card = self.commits[sha]
            info = {"id": NAME, "sha": sha, "siblings": [{"rfilename": file} for file in files], "cardData": card}
            return 200, {}, json.dumps(info).encode()
        if path.startswith(f"/datasets/{NAME}/resolve/"):
            sha, _, file = path.partition("/resolve/")[2].partition("/")
            content = self.commits[sha][0][file]
            return 200, {"ETag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Repo-Commit": sha}, content
        return 404, {"X-Error-Code": "RepoNotFound"}, b"{}"
