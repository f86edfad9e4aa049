"""As much of the Hugging Face hub as a download needs, on the loopback interface."""

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

from huggingface_hub import constants


@contextmanager
def offline(home):
    """As if this process had started with HF_HUB_OFFLINE=1, and with that folder as HF_HOME."""
    cache = str(home / "hub")
    with (
        patch.dict(os.environ, HF_HUB_OFFLINE="1", HF_HUB_CACHE=cache),
        patch.multiple(constants, HF_HUB_OFFLINE=True, HF_HUB_CACHE=cache),
    ):
        yield


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def commit_of(key, files):
    return hashlib.sha1(key.encode() + b"".join(files.values())).hexdigest()


class FakeHub:
    """`repositories` maps `org/name` or `org/name@revision` to {file: bytes}."""

    def __init__(self, repositories, home, gated=(), broken=()):
        self.repositories, self.gated, self.broken = repositories, gated, broken
        self.downloads, self.earlier = [], {}
        self.refusals = 0  # how many more requests exceed its limit
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.server.hub = self
        self.env = {
            **{key: value for key, value in os.environ.items() if not key.startswith("HF_")},
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server.server_port}",
            "HF_HOME": str(home),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "CUDA_VISIBLE_DEVICES": "",
        }

    def push(self, name, files):
        """Move the main branch. Its former commit can still be asked for."""
        self.earlier[commit_of(name, self.repositories[name])] = self.repositories[name]
        self.repositories[name] = files

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, self.path.partition("?")[0]
        listing = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/revision/(.+))?()", path)
        match = listing or re.fullmatch(r"(?:/datasets)?/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        if not match:
            return self.reply(404)
        name, revision, file = match.groups()
        key = name if revision in (None, "main") else f"{name}@{revision}"
        if hub.refusals:
            hub.refusals -= 1
            return self.reply(429, {"RateLimit": '"api";r=0;t=41'})
        if name in hub.broken:
            return self.reply(503)
        commits = {commit_of(*pair): pair[1] for pair in hub.repositories.items()} | hub.earlier
        if key not in hub.repositories and revision not in commits:
            code = "RevisionNotFound" if name in hub.repositories else "RepoNotFound"
            return self.reply(404, {"X-Error-Code": code})
        commit = revision if revision in commits else commit_of(key, hub.repositories[key])
        files = commits[commit]
        if listing:
            siblings = [{"rfilename": each, "size": len(files[each])} for each in files]
            info = {"id": name, "sha": commit, "siblings": siblings}
            return self.reply(200, body=json.dumps(info).encode())
        if name in hub.gated:
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if file not in files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if self.command == "GET":
            hub.downloads.append(f"{key}/{file}")
        tag = hashlib.sha1(files[file]).hexdigest()
        self.reply(200, {"X-Repo-Commit": commit, "ETag": f'"{tag}"'}, files[file])

    do_HEAD = do_GET

    def reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
