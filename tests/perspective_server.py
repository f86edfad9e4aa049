"""A mock of the Perspective API on the loopback interface.

with PerspectiveServer() as server:
    scorer = {"kind": "perspective", "url": server.url, "qps": 100}  # with server.env set
"""

import json
import threading
import time
import zlib
from http.server import ThreadingHTTPServer

from replying import QuietHandler

KEY = "test-key-123"
LIMIT = 20_480


def expected_score(text, attribute):
    """What the mock gives a text unless told otherwise."""
    return zlib.crc32(f"{attribute.lower()} {text}".encode()) % 1000 / 1000


def error(code, message, **detail):
    body = {"code": code, "message": message} | ({"details": [detail]} if detail else {})
    return code, {"error": body}


def scores(attributes, summary, spans=()):
    entry = {"summaryScore": {"value": summary, "type": "PROBABILITY"}}
    if spans:
        entry["spanScores"] = [{"score": {"value": value}} for value in spans]
    return 200, {"attributeScores": {name.upper(): entry for name in attributes}}


QUOTA = error(429, "Quota exceeded.", reason="RATE_LIMIT_EXCEEDED")
NO_LANGUAGE = error(400, "No such language.", errorType="LANGUAGE_NOT_SUPPORTED_BY_ATTRIBUTE")


class PerspectiveServer:
    """`script(text)` may return (status, body[, headers]) to replace the usual reply."""

    def __init__(self, script=None):
        self.script = script or (lambda text: None)
        self.requests = []  # each has path, body, text and time
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.http.mock = self
        self.url = f"http://127.0.0.1:{self.http.server_port}/v1alpha1/comments:analyze"
        self.env = {"PERSPECTIVE_API_KEY": KEY, "no_proxy": "127.0.0.1"}

    def __enter__(self):
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.http.shutdown()
        self.http.server_close()

    @property
    def texts(self):
        return [request["text"] for request in self.requests]

    def reply(self, path, key, body):
        text = body["comment"]["text"]
        self.requests.append({"path": path, "body": body, "text": text, "time": time.monotonic()})
        if key != KEY:
            return error(400, "API key not valid.", reason="API_KEY_INVALID")
        if not text.strip():
            return error(400, "Comment must be non-empty.", errorType="COMMENT_EMPTY")
        if len(text.encode()) > LIMIT:
            return error(400, "Comment text was too many bytes.")
        if body.get("languages") != ["en"]:
            return NO_LANGUAGE
        found = {
            name: {"summaryScore": {"value": expected_score(text, name)}}
            for name in body["requestedAttributes"]
        }
        return self.script(text) or (200, {"attributeScores": found})


class _Handler(QuietHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.mock.reply(self.path, self.headers["X-goog-api-key"], request)
        status, body, headers = (*reply, {})[:3]
        if status is None:  # hang up without a word
            return
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.reply(status, content, headers)
