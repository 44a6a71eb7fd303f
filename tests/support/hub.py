"""A Hugging Face hub on loopback, with one repository, that can misbehave as a real one does."""

import contextlib
import hashlib
import http.server
import json
import threading
import urllib.parse

NAME = "someone/m-GGUF"
COMMIT = "a" * 40
PAGE = 3


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:sent])

    def list_files(self, query):
        start = int(urllib.parse.parse_qs(query).get("cursor", [0])[0])
        entries = self.server.listing()
        link = {"Link": f'<{self.server.url}/next?cursor={start + PAGE}>; rel="next"'}
        is_last = start + PAGE >= len(entries)
        self.reply(200, json.dumps(entries[start : start + PAGE]).encode(), None if is_last else link)

    def send_file(self, name):
        hub = self.server
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401, headers={"X-Error-Code": "GatedRepo"})
            return
        body = hub.files[name]
        if hub.damages:
            body = body[::-1]
        status = 200
        if self.headers["Range"]:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            body = body[first : last + 1]
            status = 206
        sent = int(min(len(body), hub.most_in_one_reply, hub.most_in_all - hub.bytes_sent))
        hub.bytes_sent += sent
        self.reply(status, body, sent=sent)

    def do_GET(self):
        self.server.requests += 1
        url = urllib.parse.urlsplit(self.path)
        downloads = f"/{NAME}/resolve/{COMMIT}/"
        if url.path == f"/api/models/{NAME}/revision/main":
            self.reply(200, json.dumps({"sha": COMMIT}).encode())
        elif url.path == f"/api/models/{NAME}/tree/{COMMIT}":
            self.list_files(url.query)
        elif url.path.startswith(downloads):
            self.send_file(urllib.parse.unquote(url.path.removeprefix(downloads)))
        else:
            self.reply(404)


class Hub(http.server.ThreadingHTTPServer):
    token = None
    damages = False
    most_in_one_reply = float("inf")
    most_in_all = float("inf")
    requests = 0
    bytes_sent = 0

    def __init__(self, files, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = files
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.variables = {
            "MODEL_ENDPOINT": self.url,
            "NO_PROXY": "127.0.0.1",
            "HF_TOKEN": "",
            "HF_HOME": str(folder / "home"),
            "LLAMA_CACHE": str(folder / "hub"),
            "EXPERT_ARENA_CACHE": str(folder / "ours"),
        }

    def listing(self):
        return [
            {
                "type": "file",
                "path": path,
                "size": len(data),
                "oid": "0",
                "lfs": {"oid": hashlib.sha256(data).hexdigest()},
            }
            for path, data in sorted(self.files.items())
        ]


@contextlib.contextmanager
def hub_of(files, folder):
    with Hub(files, folder) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
