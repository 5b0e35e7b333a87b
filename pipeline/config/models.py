"""A reward model: where its weights are, and what runs them."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rewardline._pipeline.common.sections import KeyProblem, Names, Seconds, Section, added
from rewardline._pipeline.config.endpoints import Endpoint, KeyVariable

LOOPBACK = "127.0.0.1"


class Model(Section):
    path: str = Field(min_length=1)
    engine: Literal["torch", "vllm", "sglang"] = "torch"
    task: Literal["score", "generate"] = "score"
    version: str | None = None
    max_length: int | None = Field(None, ge=8)
    pooling: Literal["auto", "last_token"] = added("auto")
    trust_remote_code: bool = added(False)
    endpoints: Names | None = None
    # For a model that our worker runs.
    colocated: bool = False
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    batch_tokens: int | None = Field(None, gt=0)
    # Under torch.
    device: str | None = None
    compile: bool | None = None
    # Under a vLLM server that our worker starts.
    python: str | None = None
    args: list[str] = []
    # Under one that judges call.
    host: str = LOOPBACK
    api_key_env: KeyVariable | None = None
    max_concurrency: int = Field(256, gt=0)
    timeout: Seconds = 300

    @model_validator(mode="after")
    def _keys_fit_the_engine(self) -> Self:
        if self.engine == "sglang" and not self.endpoints:
            raise KeyProblem(["engine"], "rewardline does not start SGLang; name its server in `endpoints`")
        started = not self.endpoints
        vllm = started and self.engine == "vllm"
        for keys, apply, needs in [
            (["endpoints"], self.engine != "torch", "`engine: vllm` or `sglang`"),
            (["colocated", "dtype", "batch_tokens"], started, "a model without `endpoints`"),
            (["pooling"], self.task == "score", "`task: score`"),
            (["device", "compile"], self.engine == "torch", "`engine: torch`"),
            (["task", "python", "args"], vllm, "`engine: vllm` without `endpoints`"),
            (
                ["host", "api_key_env", "max_concurrency", "timeout"],
                self.task == "generate",
                "`task: generate`",
            ),
        ]:
            for key in keys:
                if not apply and getattr(self, key) != Model.model_fields[key].default:
                    raise KeyProblem([key], f"is only for {needs}")
        if self.host not in (LOOPBACK, "localhost") and not self.api_key_env:
            raise KeyProblem(["host"], "a server that other machines can reach needs `api_key_env`")
        return self

    @property
    def is_exclusive(self) -> bool:
        """Loans of the GPU and judges find it by its name, so a store can have only one of that name."""
        return self.colocated or self.task == "generate"

    def as_endpoint(self, name: str) -> Endpoint:
        """How judges see a generative model. Its addresses come from the workers that serve it."""
        return Endpoint(
            url=f"http://{LOOPBACK}/v1",
            model=name,
            version=f"{self.path} {self.dtype} {self.args} {self.version}",
            api_key_env=self.api_key_env,
            max_concurrency=self.max_concurrency,
            timeout=self.timeout,
        )
