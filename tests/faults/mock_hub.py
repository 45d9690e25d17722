"""A small stand-in for the Hugging Face hub, on 127.0.0.1."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

NAME = "someone/model"


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # The files of each commit.
        self.revisions = {}
        # For a file, or "*" for all: a status, a status with an error code, "drop" or "hang".
        self.faults = {}
        self.is_mirror = False  # A mirror's 404 may have no error code.
        self.requested = []
        self.closing = threading.Event()
        self.after_request = lambda: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, folder, revision="main"):
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = files
        self.revisions[revision] = commit
        return commit

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        name, _, rest = self.path[1:].partition("/resolve/")
        revision, _, file = rest.partition("/")
        commit = hub.revisions.get(unquote(revision), revision)
        hub.requested.append(file)
        fault = hub.faults.get(file, hub.faults.get("*"))
        if fault == "hang":
            hub.faults = {"*": "drop"}  # So a client that waits and retries still comes to an end.
            hub.closing.wait(15)
        elif fault == "drop":
            self.close_connection = True
        elif fault:
            self._answer(*fault if isinstance(fault, tuple) else [fault])
        elif name != NAME:
            self._answer(401, "RepoNotFound")
        elif commit not in hub.commits:
            self._answer(404, "RevisionNotFound")
        elif file in hub.commits[commit]:
            hub.after_request()
            self._answer(200, None, commit, hub.commits[commit][file])
        else:
            self._answer(404, *([] if hub.is_mirror else ["EntryNotFound", commit]))

    do_HEAD = do_GET

    def _answer(self, status, code=None, commit=None, body=b""):
        self.send_response(status)
        etag = hashlib.sha1(body).hexdigest()
        headers = {"X-Error-Code": code, "X-Repo-Commit": commit, "ETag": etag}
        for header, value in {**headers, "Content-Length": str(len(body))}.items():
            if value:
                self.send_header(header, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
