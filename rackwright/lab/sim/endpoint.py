"""An OpenAI-compatible endpoint in front of llama.cpp, which runs only while it is being asked."""

import json
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ENGINE = [
    "/opt/hardware/model/llama/bin/llama-server",
    "-m",
    "/opt/hardware/model/model.gguf",
    "-c",
    "1024",
    "-t",
    "1",
]
_IDLE_SECONDS = 20


class Engine:
    def __init__(self, name: str) -> None:
        self.requests = 0
        self._name = name
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._url = ""
        self._last_used = 0.0

    def acquire(self) -> str:
        with self._lock:
            self.requests += 1
            if self._process is None:
                self._start()
            return self._url

    def release(self) -> None:
        with self._lock:
            self.requests -= 1
            self._last_used = time.monotonic()

    def _start(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self._url = f"http://127.0.0.1:{port}"
        options = ["--alias", self._name, "--host", "127.0.0.1", "--port", str(port), "--no-warmup", "--log-disable"]
        self._process = subprocess.Popen([*_ENGINE, *options])
        while self._process.poll() is None:
            try:
                urllib.request.urlopen(f"{self._url}/health", timeout=5).close()
                return
            except OSError:
                time.sleep(0.05)

    def stop_if_idle(self) -> None:
        with self._lock:
            if self._process and not self.requests and time.monotonic() - self._last_used > _IDLE_SECONDS:
                self._process.kill()
                self._process.wait()
                self._process = None


def serve(address: tuple[str, int], name: str, key: str | None, running_metric: str | None) -> None:
    engine = Engine(name)

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status: int, body: str = "") -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body.encode())

        def refused(self) -> bool:
            if key and self.path.startswith("/v1") and self.headers.get("Authorization") != f"Bearer {key}":
                self.reply(401, '{"error": "Unauthorized"}')
                return True
            return False

        def do_GET(self) -> None:
            pages = {
                "/health": "",
                "/v1/models": json.dumps({"object": "list", "data": [{"id": name, "object": "model"}]}),
            }
            if running_metric:
                pages["/metrics"] = f'{running_metric}{{model_name="{name}"}} {engine.requests:.1f}\n'
            if not self.refused():
                self.reply(200 if self.path in pages else 404, pages.get(self.path, ""))

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.refused():
                return
            if (
                self.path not in ("/v1/chat/completions", "/v1/completions")
                or json.loads(body).get("model", name) != name
            ):
                self.reply(404, '{"error": {"message": "No such route or model."}}')
                return
            request = urllib.request.Request(engine.acquire() + self.path, body, {"Content-Type": "application/json"})
            try:
                with urllib.request.urlopen(request, timeout=300) as response:
                    self.send_response(200)
                    self.send_header("Content-Type", response.headers["Content-Type"])
                    self.end_headers()
                    self.wfile.writelines(response)
            except urllib.error.HTTPError as error:
                self.reply(error.code, error.read().decode())
            finally:
                engine.release()

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

        def service_actions(self) -> None:
            engine.stop_if_idle()

    Server(address, Handler).serve_forever(poll_interval=1)
