"""A real HTTP server that takes posted events."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def receiver(*statuses, port=0, delay_s=0):
    """Answers with these, and then with 204."""
    got, replies = [], iter(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            got.append(
                (self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            time.sleep(delay_s)
            self.send_response_only(next(replies, 204))
            self.end_headers()

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port, got
        server.shutdown()
