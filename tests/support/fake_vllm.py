"""A stand-in for vLLM's server: its command line, its routes and its ways to fail.

Give `FakeVllm(folder).python` as the interpreter. It scores with `logit` and answers chats with `REPLY`.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

REPLY = "Score: 7"


def logit(ids):
    return sum(ids) % 1000 / 100 - 5


class FakeVllm:
    def __init__(self, folder):
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        self.python = str(self._folder / "python")
        command = shlex.join([sys.executable, "-S", __file__, str(self._folder)])
        Path(self.python).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        Path(self.python).chmod(0o755)
        self.set()

    def set(self, **faults):
        """Replace the faults, also for a server that is running.

        At a start: `fails_with` (a log), `never_starts`, `no_sleep_mode`, `no_head`.
        Later: `broken` (routes that answer 500), `dies_on` (an input's ids), `labels` (how many logits),
        `replies` (a chat's reply, by a word in its question).
        """
        draft = self._folder / "faults.draft"
        draft.write_text(json.dumps(faults))
        draft.replace(self._folder / "faults.json")

    def events(self, kind):
        """What has happened at each `start`, or at each POST to a route."""
        file = self._folder / "events.jsonl"
        events = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else [])
        return [event for event in events if event["kind"] == kind]

    @property
    def starts(self):
        return self.events("start")


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder, options):
        self.folder, self.options = folder, options
        self.asleep = False
        self.engine = subprocess.Popen(["sleep", "3600"])  # the real engine is a child process too
        variables = {name: value for name, value in os.environ.items() if name.startswith("VLLM_")}
        self.record("start", pid=os.getpid(), engine=self.engine.pid, argv=sys.argv[2:], variables=variables)
        faults = self.faults()
        if options.enable_sleep_mode and faults.get("no_sleep_mode"):
            sys.exit("  Value error, Sleep mode is not supported on current platform. [type=value_error]")
        if "fails_with" in faults:
            sys.exit(faults["fails_with"])
        if faults.get("never_starts"):
            time.sleep(3600)
        super().__init__((options.host, options.port), Routes)

    def faults(self):
        return json.loads((self.folder / "faults.json").read_text())

    def record(self, kind, **facts):
        with (self.folder / "events.jsonl").open("a") as file:
            file.write(json.dumps({"kind": kind, **facts}) + "\n")


class Routes(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.engine.poll() is not None:
            self.refuse(503, "EngineCore encountered an issue")
        elif self.path == "/health":
            self.reply({})
        elif self.path == "/is_sleeping" and self.has_sleep_routes():
            self.reply({"is_sleeping": self.server.asleep})
        elif self.path == "/classify" and not self.server.faults().get("no_head"):
            self.refuse(405, "Method Not Allowed")
        else:
            self.refuse(404, "Not Found")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        route, _, query = self.path.partition("?")
        self.server.record(route, body=body, query=query)
        key = os.environ.get("VLLM_API_KEY")
        if key and self.headers.get("Authorization") != f"Bearer {key}":
            self.refuse(401, "Unauthorized")
        elif self.server.engine.poll() is not None or route in self.server.faults().get("broken", []):
            self.refuse(500, "EngineCore encountered an issue")
        elif route in ("/sleep", "/wake_up") and self.has_sleep_routes():
            self.server.asleep = route == "/sleep"
            self.reply({})
        elif self.server.asleep:
            self.refuse(400, "called while asleep")  # the real one would keep the caller waiting
        elif body.get("model") != self.server.options.served_model_name:
            self.refuse(404, f"The model `{body.get('model')}` does not exist.")
        elif route == "/classify":
            self.classify(body["input"], raw=body.get("use_activation") is False)
        elif route == "/v1/chat/completions":
            replies, asked = self.server.faults().get("replies", {}), body["messages"][-1]["content"]
            text = next((reply for word, reply in replies.items() if word in asked), REPLY)
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            usage = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
            self.reply({"model": body["model"], "choices": [choice], "usage": usage})
        else:
            self.refuse(404, "Not Found")

    def classify(self, inputs, raw):
        faults, limit = self.server.faults(), self.server.options.max_model_len
        if faults.get("dies_on") in inputs:
            os._exit(1)
        if limit and max(map(len, inputs)) > limit:
            self.refuse(400, f"This model's maximum context length is {limit} tokens.")
            return
        labels = range(faults.get("labels", 1))
        rows = [[logit(ids) + label if raw else 0.5 for label in labels] for ids in inputs]
        usage = {"prompt_tokens": sum(map(len, inputs)), "total_tokens": sum(map(len, inputs))}
        self.reply({"data": [{"index": at, "probs": row} for at, row in enumerate(rows)], "usage": usage})

    def has_sleep_routes(self):
        return self.server.options.enable_sleep_mode and os.environ.get("VLLM_SERVER_DEV_MODE") == "1"

    def refuse(self, status, message):
        self.reply({"error": {"message": message, "code": status}}, status)

    def reply(self, body, status=200):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    parser.add_argument("--served-model-name")
    parser.add_argument("--max-model-len", type=int)
    parser.add_argument("--enable-sleep-mode", action="store_true")
    Server(Path(sys.argv[1]), parser.parse_known_args(sys.argv[2:])[0]).serve_forever()
