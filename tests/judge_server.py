"""A mock of an OpenAI-compatible chat server on the loopback interface."""

import json
import math
import threading
import zlib
from http.server import ThreadingHTTPServer

from replying import QuietHandler


def chance(text):
    """The probability of Yes that the mock gives a text unless told otherwise."""
    return (1 + zlib.crc32(text.encode()) % 998) / 1000


def completion(text, *steps, ending="stop", **message):
    """Each step maps tokens to probabilities; its first token is the written one."""
    places = [
        [{"token": token, "logprob": math.log(p)} for token, p in step.items()] for step in steps
    ]
    content = [{**tokens[0], "top_logprobs": tokens} for tokens in places]
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": ending}
    return 200, {"choices": [{**choice, "logprobs": {"content": content} if steps else None}]}


def yes(p):
    return completion("Yes", {"Yes": 0.9 * p, "No": 0.9 * (1 - p), "The": 0.1})


def error(status, message="", headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers or {}


class JudgeServer(ThreadingHTTPServer):
    """`script(text, body)` may return (status, body[, headers]); with status None it hangs up."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = lambda text, body: None
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.paid = [], []  # the second has the texts that got a completion

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(QuietHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        question = body["messages"][-1]["content"]
        text = question.split('"""')[-2].strip() if '"""' in question else question
        self.server.requests.append({**body, "path": self.path, "headers": self.headers})
        status, reply, headers = (*(self.server.script(text, body) or yes(chance(text))), {})[:3]
        if status is None:
            return
        self.server.paid += [text] * (status == 200)
        content = json.dumps(reply).encode()
        self.reply(status, content, headers)
