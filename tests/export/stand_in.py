"""TensorFlow Serving's documented REST protocol on loopback, over a real export."""

import base64
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tensorflow as tf


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        status, body, *headers = (self.server.override or self.answer)(request)
        encoded = body if isinstance(body, bytes) else json.dumps(body, allow_nan=False).encode()
        with suppress(ConnectionError):  # The client may have stopped waiting.
            self.send_response(status)
            self.send_header("Content-Length", str(len(encoded)))
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(encoded)

    def answer(self, request):
        if not re.fullmatch(r"/v1/models/captioner(/versions/1)?:predict", self.path):
            return 404, {"error": f"Servable not found for request: {self.path}"}
        images = [base64.b64decode(row["b64"], validate=True) for row in request["instances"]]
        try:
            outputs = self.server.predict(request.get("signature_name", "serving_default"), images)
        except tf.errors.InvalidArgumentError as error:
            return 400, {"error": error.message}
        columns = [
            json.loads(json.dumps(v.tolist(), default=bytes.decode)) for v in outputs.values()
        ]
        rows = [dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True)]
        return 200, {"predictions": rows}

    def log_message(self, *arguments):
        pass


@contextmanager
def stand_in(predict):
    """A server with `url`, the `requests` so far, and `override`.

    That is a function from a request to (status, body, *headers).
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.predict, server.requests, server.override = predict, [], None
        server.url = f"http://127.0.0.1:{server.server_port}/v1/models/captioner"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
