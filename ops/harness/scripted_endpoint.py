"""An endpoint whose every answer a test writes, for the providers that the simulator does not imitate."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import Any

BLANK_LINES_FOR_EVER = object()

Answer = tuple[int, Any, dict[str, str]]


def chat(text: str, finish: str | None = "stop", **choice: Any) -> Answer:
    message = {"role": "assistant", "content": text}
    usage = {"prompt_tokens": 80, "completion_tokens": 20, "total_tokens": 100}
    return 200, {"choices": [{"message": message, "finish_reason": finish, **choice}], "usage": usage}, {}


class Handler(BaseHTTPRequestHandler):
    server: "Server"

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        call = SimpleNamespace(path=self.path, headers=self.headers, body=body, at=time.monotonic())
        call.text = body["messages"][-1]["content"] if "messages" in body else None
        self.server.calls.append(call)
        status, payload, headers = self.server.answer(call)
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            while payload is BLANK_LINES_FOR_EVER:
                self.wfile.write(b"\n")
                time.sleep(0.05)
            self.wfile.write(json.dumps(payload).encode())

    def log_message(self, *_: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256
    url: str
    calls: list[SimpleNamespace]
    answer: Callable[[SimpleNamespace], Answer]


@contextmanager
def scripted_endpoint() -> Iterator[Server]:
    """Set `answer` to a function from a call to (status, JSON, headers). `calls` lists what came."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.url, server.calls = f"http://127.0.0.1:{server.server_port}/v1", []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
