"""Checks the torch engine on a GPU, and times it beside transformers. Needs no download.

It exits with 1 if a check fails.

python -m ops.benchmarks.gpu_engine          # needs about 60 GiB of GPU memory
python -m ops.benchmarks.gpu_engine --tiny   # the same steps on the CPU, with toy sizes
"""

import argparse
import copy
import gc
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
import transformers
from torch._dynamo.utils import counters

from rewardline._gpu_workers.inputs.prefixes import split_into_segments
from rewardline._gpu_workers.torch_engine.attention import attentions_for
from rewardline._gpu_workers.torch_engine.classifier import run_in_float32
from rewardline._gpu_workers.torch_engine.device_model import DeviceModel
from rewardline._gpu_workers.torch_engine.engine import GPU_BATCH_TOKENS, Encoded
from rewardline._gpu_workers.torch_engine.sorted_batches import SortedBatches

Result = TypeVar("Result")
Logits = list[list[float]]

ROLLOUTS = 16
PAD_ID = 0
MAX_LENGTH = 40_960
GIB = 2**30
# Errors are in standard deviations of the scores. Two right layouts of bfloat16 round differently.
MOST_TIMES_PADDED_ERROR, NEGLIGIBLE_ERROR = 2, 0.01
MOST_MIB_HELD_ASLEEP = 128
failed_checks: list[str] = []


@dataclass(frozen=True)
class Case:
    name: str
    layers: int
    hidden: int
    intermediate: int
    heads: int
    workloads: list[tuple[int, int]]  # mean tokens in a prompt and in a response
    key_value_heads: int = 8
    head_size: int = 128
    vocabulary: int = 151_936


CASES = [
    Case("8B", 36, 4096, 12_288, 32, [(1500, 300), (150, 800)]),
    Case("0.6B", 28, 1024, 3072, 16, [(1500, 300)]),
]
TINY = Case("tiny", 3, 64, 128, 4, [(75, 15), (8, 40)], key_value_heads=2, head_size=16, vocabulary=500)
COLUMNS = [
    "model; prompt and response tokens",
    "padded, rollouts/s",
    "sorted, rollouts/s",
    "engine, rollouts/s",
    "against padded",
    "against sorted",
    "of peak, on unique tokens",
    "the same, counting attention",
    "padded's error",
    "engine's error",
    "ratio of errors",
    "padded's peak GiB",
    "engine's peak GiB",
]


def check(claim: str, holds: bool) -> None:
    print(f"{'ok' if holds else 'FAILED'}: {claim}", flush=True)
    if not holds:
        failed_checks.append(claim)


def timed(action: Callable[[], Result]) -> tuple[Result, float]:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    started = time.perf_counter()
    result = action()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - started


def matmul_peak(device: torch.device) -> float:
    """The best bfloat16 FLOP/s of a few square products."""

    def rate(size: int) -> float:
        left, right, product = torch.randn(3, size, size, device=device, dtype=torch.bfloat16)
        runs = [timed(lambda: [torch.mm(left, right, out=product) for _ in range(10)]) for _ in range(5)]
        return 10 * 2 * size**3 / min(seconds for _, seconds in runs)

    return max(map(rate, (4096, 8192) if device.type == "cuda" else (256,)))


def random_model(case: Case, device: torch.device) -> Any:
    config = transformers.AutoConfig.for_model(
        "qwen3",
        vocab_size=case.vocabulary,
        num_hidden_layers=case.layers,
        hidden_size=case.hidden,
        intermediate_size=case.intermediate,
        num_attention_heads=case.heads,
        num_key_value_heads=case.key_value_heads,
        head_dim=case.head_size,
        max_position_embeddings=MAX_LENGTH,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        num_labels=1,
        pad_token_id=PAD_ID,
    )
    torch.manual_seed(0)
    with device:
        model = transformers.AutoModelForSequenceClassification.from_config(config, dtype=torch.bfloat16)
    run_in_float32(model.score)  # for the baselines too, so that the head decides no comparison
    return model.eval()


def rollouts(case: Case, workload: tuple[int, int], groups: int, seed: int) -> list[Encoded]:
    """Prompts vary by a fifth either way. Responses are log-normal, with the long tail of real ones."""
    chance = random.Random(seed)
    spread = 0.6

    def tokens(count: float) -> list[int]:
        return chance.choices(range(PAD_ID + 1, case.vocabulary), k=max(1, round(count)))

    prompts = [tokens(workload[0] * chance.uniform(0.8, 1.2)) for _ in range(groups)]
    return [
        Encoded(prompt + tokens(workload[1] * min(4, chance.lognormvariate(-(spread**2) / 2, spread))), 0)
        for prompt in prompts
        for _ in range(ROLLOUTS)
    ]


@torch.inference_mode()
def padded(model: Any, rows: int, inputs: Sequence[Encoded]) -> Logits:
    logits: Logits = []
    for start in range(0, len(inputs), rows):
        batch = [torch.tensor(encoded.ids) for encoded in inputs[start : start + rows]]
        ids = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=PAD_ID).to(model.device)
        logits += model(input_ids=ids, attention_mask=(ids != PAD_ID).long()).logits.tolist()
    return logits


@torch.inference_mode()
def length_sorted(model: Any, batch_tokens: int, inputs: Sequence[Encoded]) -> Logits:
    return SortedBatches(model, model.device, "a baseline").score(inputs, batch_tokens)


@dataclass(frozen=True)
class Run:
    logits: Logits
    seconds: float
    peak_memory: str


def measure(
    score: Callable[[Sequence[Encoded]], Logits], warm_up: list[Encoded], inputs: list[Encoded]
) -> Run:
    """The timed inputs have lengths that the warm-up did not, as they would in training."""
    on_gpu = torch.cuda.is_initialized()
    score(warm_up)
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    logits, seconds = timed(lambda: score(inputs))
    return Run(logits, seconds, f"{torch.cuda.max_memory_allocated() / GIB:.1f}" if on_gpu else "n/a")


def error(logits: Logits, reference: Logits) -> float:
    """Root mean square, in standard deviations of the reference's scores."""
    wanted = torch.tensor(reference)
    return float((torch.tensor(logits[: len(reference)]) - wanted).square().mean().sqrt() / wanted.std())


def flops_on_unique_tokens(case: Case, inputs: list[Encoded]) -> tuple[int, int]:
    """Those of the layers' weight matrices, and those of attention, if every layer ran on every token."""
    segments, _ = split_into_segments([encoded.ids for encoded in inputs])
    tokens = sum(len(ids) for _, ids in segments)
    pairs = sum(len(ids) * shared + len(ids) * (len(ids) + 1) // 2 for shared, ids in segments)
    weights = case.hidden * (2 * case.head_size * (case.heads + case.key_value_heads) + 3 * case.intermediate)
    return 2 * case.layers * weights * tokens, 4 * case.layers * case.heads * case.head_size * pairs


def compare(
    case: Case, model: Any, engine: DeviceModel, peak: float, options: argparse.Namespace
) -> Iterator[list[str]]:
    for workload in case.workloads:
        warm_up, inputs = (
            rollouts(case, workload, 3, seed=1),
            rollouts(case, workload, options.groups, seed=2),
        )
        graphs = counters["stats"]["unique_graphs"]
        ours = measure(engine.score, warm_up, inputs)
        recompiles = counters["stats"]["unique_graphs"] - graphs
        usual = measure(partial(padded, model, ROLLOUTS), warm_up[:ROLLOUTS], inputs)
        by_length = measure(partial(length_sorted, model, options.batch_tokens), warm_up[:ROLLOUTS], inputs)
        reference = padded(copy.deepcopy(model).float(), 1, inputs[: 2 * ROLLOUTS])
        gc.collect()  # or the float32 copy counts towards the next peak
        dense, attention = flops_on_unique_tokens(case, inputs)
        usual_error, our_error = error(usual.logits, reference), error(ours.logits, reference)
        name = f"{case.name}; {workload[0]:,} and {workload[1]:,}"
        allowed = max(NEGLIGIBLE_ERROR, MOST_TIMES_PADDED_ERROR * usual_error)
        check(
            f"{name}: the error against float32 is {our_error:.3f}, at most {allowed:.3f}",
            our_error <= allowed,
        )
        check(f"{name}: new lengths caused {recompiles} recompiles", not recompiles)
        yield [
            name,
            *(f"{len(inputs) / run.seconds:.1f}" for run in (usual, by_length, ours)),
            *(f"{run.seconds / ours.seconds:.1f}x" for run in (usual, by_length)),
            *(f"{flops / ours.seconds / peak:.0%}" for flops in (dense, dense + attention)),
            f"{usual_error:.3f}",
            f"{our_error:.3f}",
            f"{our_error / usual_error:.2f}",
            usual.peak_memory,
            ours.peak_memory,
        ]


def sleep_and_wake(name: str, engine: DeviceModel, inputs: list[Encoded]) -> None:
    before, graphs = engine.score(inputs), counters["stats"]["unique_graphs"]
    _, sleep_seconds = timed(engine.sleep)
    held = torch.cuda.memory_reserved() / 2**20
    _, wake_seconds = timed(engine.wake)
    drift = error(engine.score(inputs), before)
    print(f"{name}: sleep {sleep_seconds:.3f} s, wake {wake_seconds:.3f} s")
    check(f"{name}: asleep, torch holds {held:.0f} MiB", held <= MOST_MIB_HELD_ASLEEP)
    check(f"{name}: after a wake, the scores moved by {drift:.2g}", drift <= NEGLIGIBLE_ERROR)
    check(f"{name}: a wake compiles nothing again", counters["stats"]["unique_graphs"] == graphs)


def run_case(
    case: Case, device: torch.device, peak: float, options: argparse.Namespace
) -> Iterator[list[str]]:
    model = random_model(case, device)
    engine = DeviceModel(
        model,
        device,
        max_length=MAX_LENGTH,
        batch_tokens=options.batch_tokens,
        compile=not options.eager,
        will_sleep=True,
    )
    _, first_wake = timed(engine.wake)
    compiling = sum(torch._dynamo.utils.compilation_time_metrics.get("_compile.compile_inner", []))
    print(f"{case.name}: {engine.hardware}, {engine.path_description}")
    print(f"{case.name}: first wake {first_wake:.1f} s, of which compiling {compiling:.1f} s")
    fastest = f"{attentions_for(device, model.dtype)[0].name}; {'not ' * options.eager}compiled)"
    check(f"{case.name}: it did not fall back to a slower path", engine.path_description.endswith(fastest))
    sleep_and_wake(case.name, engine, rollouts(case, case.workloads[0], 1, seed=0))
    yield from compare(case, model, engine, peak, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="toy sizes on the CPU; the figures mean nothing")
    parser.add_argument("--model", choices=[case.name for case in CASES], help="only this one")
    parser.add_argument("--groups", type=int, default=12, help="timed groups in each row")
    parser.add_argument("--batch-tokens", type=int, help=f"default: {GPU_BATCH_TOKENS}")
    parser.add_argument("--eager", action="store_true", help="do not compile")
    options = parser.parse_args()
    if not options.tiny and not torch.cuda.is_available():
        parser.error("there is no CUDA device; --tiny runs on the CPU")
    options.batch_tokens = options.batch_tokens or (512 if options.tiny else GPU_BATCH_TOKENS)
    device = torch.device("cpu" if options.tiny else "cuda:0")

    torch.backends.cuda.enable_cudnn_sdp(
        False
    )  # as the engine does, or the baselines would plan for each shape
    started, peak = time.perf_counter(), matmul_peak(device)
    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    print(f"matmul peak: {peak / 1e12:.3g} TFLOP/s")
    table = [COLUMNS, ["---"] * len(COLUMNS)]
    try:
        for case in (
            [TINY] if options.tiny else [each for each in CASES if options.model in (None, each.name)]
        ):
            for row in run_case(case, device, peak, options):
                table.append(row)
                print(f"{row[0]}: {row[3]} rollouts/s, {row[4]} padded", flush=True)
            torch.compiler.reset()
            torch._dynamo.utils.compilation_time_metrics.clear()
            gc.collect()
    finally:  # time on a GPU is scarce, so a late failure keeps the earlier rows
        print("", *(f"| {' | '.join(row)} |" for row in table), sep="\n")
    print(f"\nIt took {time.perf_counter() - started:.0f} s.")
    if failed_checks:
        raise SystemExit(f"{len(failed_checks)} of the checks failed")


if __name__ == "__main__":
    main()
