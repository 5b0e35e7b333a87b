"""Score conversations through a vLLM server of our own."""

import shlex
from collections.abc import Sequence

import httpx

from rewardline._gpu_workers.inputs.encoding import Encoded, first_line
from rewardline._gpu_workers.inputs.model_text import ModelText
from rewardline._gpu_workers.vllm_engine.classify_api import classify_body, classify_url, read_logits
from rewardline._gpu_workers.vllm_engine.server import VllmServer

BATCH_TOKENS = 131_072  # vLLM forms its own batches, so a request only has to keep it busy
ATTEMPTS = 3
TIMEOUT = 600.0


class ScoringError(Exception):
    """vLLM gave no scores for these inputs. The message is one line that gives the cause."""


class VllmEngine:
    """It starts asleep, unless the server has been started. Every method is safe in several threads."""

    def __init__(
        self, text: ModelText, server: VllmServer, *, batch_tokens: int | None, dtype: str | None
    ) -> None:
        self._text, self._server = text, server
        # Without keep-alive, a connection that fails always says something about the server.
        limits = httpx.Limits(max_keepalive_connections=0)
        self._http = httpx.Client(headers=server.headers, timeout=TIMEOUT, limits=limits, trust_env=False)
        self.labels: list[str] = text.labels
        self.batch_tokens: int = batch_tokens or BATCH_TOKENS
        self.description: str = f"vLLM, {dtype}" if dtype else "vLLM"
        self.fingerprint: dict[str, str | int] = {
            "engine": "vllm",
            "weights": text.identity,
            "dtype": dtype or "auto",
            "max_length": text.max_length,
            "args": shlex.join(server.args),  # some, such as quantization, change the scores
        }

    def encode(self, messages: list[dict[str, str]]) -> Encoded:
        return self._text.encode(messages)

    def score(self, inputs: Sequence[Encoded]) -> list[list[float]]:
        """Return each input's raw logits, in order. If the server dies, wait for its restart."""
        if not inputs:
            return []
        body = classify_body("vllm", self._server.served_name, inputs)
        for attempt in range(ATTEMPTS):
            url = classify_url(self._server.local_url(check=attempt > 0))
            try:
                reply = self._http.post(url, json=body)
            except httpx.TransportError as error:
                problem = f"vLLM does not answer: {first_line(error)}"
                continue
            if reply.is_success:
                return self._logits(reply, len(inputs))
            problem = f"vLLM answers {reply.status_code}: {_message(reply)}"
            if not reply.is_server_error:
                break
        raise ScoringError(problem)

    def wake(self) -> None:
        self._server.wake()

    def sleep(self) -> None:
        self._server.sleep()

    def _logits(self, reply: httpx.Response, count: int) -> list[list[float]]:
        try:
            rows = read_logits("vllm", reply.json(), count)
        except ValueError as error:
            raise ScoringError(first_line(error)) from error
        if widths := {len(row) for row in rows} - {len(self.labels)}:
            raise ScoringError(f"vLLM gives {min(widths)} logits, but the model has {len(self.labels)}")
        return rows


def _message(reply: httpx.Response) -> str:
    try:
        message = str(reply.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):
        message = reply.text
    return " ".join(message.split())[:300] or reply.reason_phrase
