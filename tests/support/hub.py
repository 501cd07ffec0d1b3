"""A Hugging Face hub on loopback, with one model, for the real client library to talk to."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

NAME = "owner/tiny"
CONVERSION = "Adding `safetensors` variant of this model"


def digest(content):
    return hashlib.sha1(content).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.refs, self.pulls, self.requests = {}, {}, [], []
        self.is_mirror = False  # no API, and a bare 404 for all that it lacks
        self.is_private = False
        self.is_file_server = False  # it sends files without the hub's headers
        self.failing = None  # a part of the paths that it refuses, the status, and its message
        self.gate = None  # the token that its files need
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def commit(self, files, ref="main"):
        """`files` are contents by name. Returns the commit's hash."""
        self.refs[ref] = commit = digest(repr((ref, files)).encode())
        self.commits[commit] = files
        return commit

    def pull_request(self, files, author="SFconvertbot", title=CONVERSION):
        number = len(self.pulls) + 1
        self.pulls.append(
            {"num": number, "title": title, "author": {"name": author}, "status": "open", "isPullRequest": True}
            | {"createdAt": "2024-01-01T00:00:00.000Z", "repo": {"name": NAME, "type": "model"}}
        )
        return self.commit(files, f"refs/pr/{number}")

    @property
    def downloads(self):
        return [path.split("/", 5)[5] for method, path in self.requests if method == "GET" and "/resolve/" in path]

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append((self.command, path))
        if hub.failing and hub.failing[0] in path:
            return self.answer(hub.failing[1], headers={"X-Error-Message": hub.failing[2]})
        if path.startswith("/api/") and hub.is_mirror:
            return self.answer(403)
        if path == f"/api/models/{NAME}/discussions":
            return self.answer(
                200, json.dumps({"count": len(hub.pulls), "start": 0, "discussions": hub.pulls}).encode()
            )
        if not (match := re.fullmatch(rf"(?:/api/models)?/{NAME}/(?:revision|resolve)/([^/]+)(?:/(.+))?", path)):
            return self.fail(401, "RepoNotFound")
        revision, file = unquote(match[1]), match[2]
        if (commit := hub.refs.get(revision, revision)) not in hub.commits:
            return self.fail(404, "RevisionNotFound")
        files = hub.commits[commit]
        if not file:
            siblings = [{"rfilename": name, "blobId": digest(content)} for name, content in files.items()]
            info = {"id": NAME, "sha": commit, "private": hub.is_private, "siblings": siblings}
            return self.answer(200, json.dumps(info).encode())
        if hub.gate and self.headers["Authorization"] != f"Bearer {hub.gate}":
            return self.fail(401, "GatedRepo")
        if file not in files:
            return self.fail(404, "EntryNotFound", {"X-Repo-Commit": commit})
        if hub.is_file_server:
            return self.answer(200, files[file])
        return self.answer(200, files[file], {"X-Repo-Commit": commit, "ETag": f'"{digest(files[file])}"'})

    do_HEAD = do_POST = do_GET

    def fail(self, status, code, headers=None):
        if self.server.is_mirror:
            return self.answer(404)
        return self.answer(status, headers={"X-Error-Code": code, **(headers or {})})

    def answer(self, status, content=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
