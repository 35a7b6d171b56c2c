"""A stand-in for the hub, on loopback, that serves one folder as `org/model`."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40


class MockHub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = folder
        self.requests = []
        self.sent = {}
        self.refusal = None  # A status and an error code
        self.claimed_size = None  # Of each shard
        self.on_shard = None  # Sends a shard's bytes in its own way
        self.honours_ranges = True
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def list_files(self):
        folder = self.server.folder
        files = [{"rfilename": str(path.relative_to(folder))} for path in folder.rglob("*") if path.is_file()]
        body = json.dumps({"id": "org/model", "sha": COMMIT, "siblings": files}).encode()
        self.reply(200, Content_Length=len(body))
        self.wfile.write(body)

    def do_HEAD(self):
        hub = self.server
        name = self.path.split("/", 5)[-1]
        hub.requests.append((self.command, name))
        if self.path.split("?")[0] == "/api/models/org/model" and not hub.refusal:
            return self.list_files()
        if hub.refusal or not self.path.startswith("/org/model/resolve/"):
            status, code = hub.refusal or (404, "RepoNotFound")
            return self.reply(status, X_Error_Code=code, Content_Length=0)
        if not (hub.folder / name).exists():
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT, Content_Length=0)

        data = (hub.folder / name).read_bytes()
        is_shard = name.endswith((".safetensors", ".bin", ".gguf"))
        ranged = "Range" in self.headers and hub.honours_ranges
        first, last = self.headers["Range"][6:].split("-") if ranged else (0, "")
        body = data[int(first) : int(last or len(data)) + 1]
        size = (is_shard and hub.claimed_size) or len(body)
        checksum = hashlib.sha256(data).hexdigest()
        self.reply(206 if ranged else 200, ETag=f'"{checksum}"', X_Repo_Commit=COMMIT, Content_Length=size)
        if self.command == "GET":
            hub.sent[name] = len(body)
            hub.on_shard(self.wfile, body) if is_shard and hub.on_shard else self.wfile.write(body)
        return None

    do_GET = do_HEAD


def serving(folder, home, monkeypatch):
    """The body of a fixture: a hub that has `folder`, and an empty cache in `home`."""
    server = MockHub(folder)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(home))
    for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    yield server
    server.shutdown()
    server.server_close()
