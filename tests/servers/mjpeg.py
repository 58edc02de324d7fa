"""An HTTP camera at 25 frames a second: mjpeg.py PORT FILE PASSWORD."""

import base64
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

port, file, password = sys.argv[1:]
LOGIN = "Basic " + base64.b64encode(f"admin:{password}".encode()).decode()


class Camera(BaseHTTPRequestHandler):
    def do_GET(self):
        refused = password and self.headers["Authorization"] != LOGIN
        self.send_response(401 if refused else 200)
        self.send_header("WWW-Authenticate", 'Basic realm="camera"')
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        while not refused:
            jpeg = Path(file).read_bytes()
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            self.wfile.write(head + jpeg + b"\r\n")
            time.sleep(0.04 - time.monotonic() % 0.04)


ThreadingHTTPServer(("127.0.0.1", int(port)), Camera).serve_forever()
