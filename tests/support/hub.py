"""A Hugging Face hub on loopback, with one repository, that can misbehave as a real one does."""

import contextlib
import hashlib
import http.server
import json
import socketserver
import threading
import urllib.parse

NAME = "someone/m-GGUF"
COMMIT = "a" * 40
PAGE = 3
LARGEST_RANGE = 1 << 30


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body[:sent])

    def list_files(self, query):
        start = int(urllib.parse.parse_qs(query).get("cursor", [0])[0])
        entries = self.server.listing()
        link = {"Link": f'<{self.server.url}/next?cursor={start + PAGE}>; rel="next"'}
        is_last = start + PAGE >= len(entries)
        self.reply(200, json.dumps(entries[start : start + PAGE]).encode(), None if is_last else link)

    def redirect_to_file(self, quoted_name):
        hub = self.server
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401, headers={"X-Error-Code": "GatedRepo"})
        else:
            self.reply(302, headers={"Location": f"http://localhost:{hub.server_port}/files/{quoted_name}"})

    def send_file(self, name):
        hub = self.server
        first, _, last = self.headers.get("Range", "").removeprefix("bytes=").partition("-")
        if not last or int(last) - int(first) >= LARGEST_RANGE or self.headers["Authorization"]:
            self.reply(400)
            return
        if hub.file_errors:
            self.reply(hub.file_errors.pop(0))
            return
        body = hub.files[name]
        if hub.damages:
            body = body[::-1]
        status = 200
        if hub.knows_ranges:
            body = memoryview(body)[int(first) : int(last) + 1]
            status = 206
        sent = int(min(len(body), hub.most_in_one_reply, hub.most_in_all - hub.bytes_sent))
        hub.bytes_sent += sent
        self.reply(status, body, sent=sent)

    def do_GET(self):
        self.server.requests += 1
        url = urllib.parse.urlsplit(self.path)
        downloads = f"/{NAME}/resolve/{COMMIT}/"
        if self.server.requests in self.server.limited_requests:
            self.reply(429, headers={"RateLimit": f'"api";r=0;t={self.server.seconds_to_reset}'})
        elif self.headers["Authorization"] not in (None, f"Bearer {self.server.token}"):
            self.reply(401, headers={"X-Error-Message": "Invalid credentials in Authorization header"})
        elif url.path == f"/api/models/{NAME}/revision/main":
            self.reply(200, json.dumps({"sha": COMMIT}).encode())
        elif url.path == f"/api/models/{NAME}/tree/{COMMIT}":
            self.list_files(url.query)
        elif url.path.startswith(downloads):
            self.redirect_to_file(url.path.removeprefix(downloads))
        elif url.path.startswith("/files/"):
            self.send_file(urllib.parse.unquote(url.path.removeprefix("/files/")))
        else:
            self.reply(404)


class Hub(http.server.ThreadingHTTPServer):
    token = None
    damages = False
    hides_hashes = False
    knows_ranges = True
    file_errors = ()
    limited_requests = ()
    seconds_to_reset = 0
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
            "NO_PROXY": "127.0.0.1,localhost",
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
                "lfs": {"oid": "*" * 64 if self.hides_hashes else hashlib.sha256(data).hexdigest()},
            }
            for path, data in sorted(self.files.items())
        ]


class SocksHandler(socketserver.StreamRequestHandler):
    """It connects to nothing. Whatever address is asked for, the hub answers."""

    rbufsize = 0

    def handle(self):
        _, methods = self.rfile.read(2)
        self.rfile.read(methods)
        self.wfile.write(bytes([5, 0]))
        self.request.recv(512)
        self.wfile.write(bytes([5, 0, 0, 1, 127, 0, 0, 1, 0, 0]))
        self.server.connections += 1
        Handler(self.request, self.client_address, self.server.hub)


class SocksProxy(socketserver.ThreadingTCPServer):
    connections = 0

    def __init__(self, hub):
        super().__init__(("127.0.0.1", 0), SocksHandler)
        self.hub = hub
        self.url = f"socks5://127.0.0.1:{self.server_address[1]}"


@contextlib.contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def hub_of(files, folder):
    return running(Hub(files, folder))
