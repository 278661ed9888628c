"""A front to a real Prefect server, on the loopback address, that is busy, silent or gone on demand."""

import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class UnsteadyPrefect:
    def __init__(self, api, *, busy=0.0, seed=7):
        """`busy` is the share of requests that get a 503."""
        self.busy, self.silent = busy, False
        self.retry_after = None
        """If set, a refusal is a 429 with this header."""
        self.asked, self.bodies, self.refused = [], [], 0
        self._luck, self._dead = random.Random(seed), threading.Event()
        self._behind = api
        front = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                status, content = front._answer(self, self.rfile.read(int(self.headers.get("content-length", 0))))
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                if status == 429:
                    self.send_header("Retry-After", front.retry_after)
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PATCH = do_DELETE = answer

            def log_message(self, *_):
                pass

        self._listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._listener.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._listener.server_port}/api"
        threading.Thread(target=self._listener.serve_forever, args=[0.05], daemon=True).start()

    def _answer(self, request, body):
        self.asked.append(request.path)
        self.bodies.append(body)
        if self.silent:
            self._dead.wait()
        if self._dead.is_set() or self._luck.random() < self.busy:
            self.refused += 1
            return 429 if self.retry_after else 503, b'{"exception_message": "Service Unavailable"}'
        kind = {"content-type": "application/json"}
        response = self._behind.request(request.command, request.path.removeprefix("/api"), content=body, headers=kind)
        return response.status_code, response.content

    def die(self):
        if not self._dead.is_set():
            self._dead.set()
            self._listener.shutdown()
            self._listener.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.die()
