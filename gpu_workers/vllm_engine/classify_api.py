"""The routes at which vLLM and SGLang score token ids with a reward model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

if TYPE_CHECKING:  # it imports transformers
    from rewardline._gpu_workers.inputs.encoding import Encoded

Server = Literal["vllm", "sglang"]


def classify_url(base_url: str) -> str:
    """Not under /v1: SGLang's route there applies softmax, which turns a lone logit into 1."""
    parts = urlsplit(base_url)
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/v1") + "/classify").geturl()


def classify_body(server: Server, model: str, inputs: Sequence["Encoded"]) -> dict[str, Any]:
    # Both servers read the last token that they are sent.
    ids = [encoded.up_to_pooled for encoded in inputs]
    if server == "sglang":
        return {"input_ids": ids}
    return {"model": model, "input": ids, "use_activation": False, "add_special_tokens": False}


def read_logits(server: Server, body: Any, count: int) -> list[list[float]]:
    """Each input's logits, in the order of the inputs. Raises ValueError unless all are there."""
    try:
        rows = _sglang_rows(body) if server == "sglang" else _vllm_rows(body)
    except (KeyError, TypeError):
        raise ValueError(f"the reply is not that of {server}'s /classify: {str(body)[:100]}") from None
    if len(rows) != count:
        raise ValueError(f"the reply has {len(rows)} results for {count} inputs")
    for row in rows:
        if not (isinstance(row, list) and row and all(type(logit) in (int, float) for logit in row)):
            raise ValueError(f"the reply has {str(row)[:100]} in place of a list of logits")
    return [[float(logit) for logit in row] for row in rows]


def _vllm_rows(body: Any) -> list[Any]:
    by_index = {result["index"]: result["probs"] for result in body["data"]}
    return [by_index[index] for index in range(len(body["data"]))]


def _sglang_rows(body: Any) -> list[Any]:
    return [result["embedding"] for result in (body if isinstance(body, list) else [body])]
