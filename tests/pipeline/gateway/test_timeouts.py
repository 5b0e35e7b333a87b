"""A sender that falls silent is let go, and one that waits for a slow score is not."""

import asyncio
import socket
import threading

import httpx
import pytest
from fastapi import FastAPI, Request

from rewardline._pipeline.web import auth, server
from rewardline._pipeline.web.idempotency import IdempotencyCache
from rewardline._pipeline.web.responses import answer_errors

LIMIT = 0.5
HEAD = b"POST /slow HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer token\r\n"


@pytest.fixture(scope="module")
def port():
    app, retries = FastAPI(), IdempotencyCache()
    answer_errors(app)

    @app.post("/slow")
    async def slow(request: Request, body: list[int]):
        return await retries.once(request, lambda: asyncio.sleep(2 * LIMIT, sum(body)))

    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        patch.setattr(auth, "SILENT_BODY_SECONDS", LIMIT)
        patch.setattr(server, "KEEP_ALIVE_SECONDS", LIMIT)
        running = server.http_server(auth.AuthMiddleware(app, "token", 100))
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        yield listener.getsockname()[1]
        running.should_exit = True
        thread.join()


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", []),
        (HEAD, []),
        (HEAD + b"Content-Length: 9\r\n\r\n[1,", [b"HTTP/1.1 408", b"did not come", b'"unavailable"']),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\n3\r\n[1,\r\n", [b"HTTP/1.1 408"]),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\nff\r\n" + b" " * 200, [b"HTTP/1.1 413"]),
    ],
    ids=["nothing", "half the headers", "half a body", "one chunk", "too much, and no end"],
)
def test_a_silent_connection_is_closed(port, sent, answer):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as sender:
        sender.sendall(sent)
        received = sender.makefile("rb").read()
    assert bool(received) == bool(answer) and all(part in received for part in answer)


def test_a_slow_score_is_waited_for(port):
    headers = {"Authorization": "Bearer token"}
    assert httpx.post(f"http://127.0.0.1:{port}/slow", json=[1, 2], headers=headers, timeout=30).json() == 3
