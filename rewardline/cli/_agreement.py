"""What `calibrate` found, for a person."""

from collections.abc import Iterator
from typing import Any

from rewardline.cli._readable import show_command
from rewardline.cli._terminal import one_line, out, say, table

NOTABLE_BIAS = 0.1
_FIGURES = ("accuracy", "kappa", "auc", "pair_accuracy", "length_bias")
_COUNTS = ("scored", "failed", "skipped", "false_accepts", "false_rejects")


def print_report(report: dict[str, Any]) -> None:
    components, right = report["components"], report["right"]
    every = components | ({"(reward)": report["reward"]} if len(components) > 1 else {})
    say(
        f"run {report['run']}: {report['labelled']} labels in {report['groups']} groups, "
        f"{right} right and {report['labelled'] - right} wrong"
    )
    say(f"A score of {report['threshold']:g} or more accepts. Under each figure is its 95% interval.\n")
    figures = [[name, *(_with_interval(each, key) for key in _FIGURES)] for name, each in every.items()]
    counts = [[name, *map(each.get, _COUNTS)] for name, each in every.items()]
    for keys, rows in (_FIGURES, figures), (_COUNTS, counts):
        drawn = table(["component", *(key.replace("_", " ") for key in keys)], rows)
        drawn.padding = (0, 0, 0, 1)  # so that it fits 80 columns
        out.print(drawn)
        out.print()
    for name, each in components.items():
        if each["worst"]:
            _print_worst(report["run"], name, each["worst"])
    for line in _warnings(report):
        say(f"warning: {line}")
    for each in report["comparisons"]:
        verdict, *reasons = _verdict(each)
        say(verdict, style="bold")
        for line in reasons:
            say(f"  {line}")


def _with_interval(component: dict[str, Any], key: str) -> str | None:
    if (value := component[key]) is None:
        return None
    ends = component["intervals"][key]
    return f"{value:z.2f}" + (f"\n{ends[0]:z.2f}..{ends[1]:z.2f}" if ends else "")


def _print_worst(run: str, name: str, cases: list[dict[str, Any]]) -> None:
    say(f"the worst cases of {name}:", style="bold")
    room = out.width - 28 - max(5, *(len(each["group"]) for each in cases))
    rows = [
        [
            each["group"],
            each["position"],
            "right" if each["label"] else "wrong",
            each["score"],
            one_line(each["completion"], room),
        ]
        for each in cases
    ]
    out.print(table(["group", "#", "label", "score", "completion"], rows))
    say(
        f"see why: {show_command(run, *(cases[0][key] for key in ('group', 'step', 'split')))}\n", style="dim"
    )


def _warnings(report: dict[str, Any]) -> Iterator[str]:
    if report["right"] in (0, report["labelled"]):
        yield "all labels are the same, so a component that always agreed with them would look perfect"
    for name, each in report["components"].items():
        if each["failed"]:
            yield f"{name} failed on {each['failed']} rollouts, which its figures leave out: {each['error']}"
        if _is_not_zero(each["intervals"]["length_bias"]) and abs(each["length_bias"]) >= NOTABLE_BIAS:
            favoured = "longer" if each["length_bias"] > 0 else "shorter"
            yield f"{name} favours {favoured} completions among those with the same label"


def _verdict(comparison: dict[str, Any]) -> Iterator[str]:
    first, second, chance = comparison["first"], comparison["second"], comparison["p_value"]
    how_surely = "p < 0.001" if chance < 0.001 else f"p = {chance:.2g}"
    if comparison["sure"]:
        yield f"{first} is better than {second} ({how_surely})"
    elif comparison["better"]:
        yield f"{first} leads {second}, but that may be chance ({how_surely}); label more groups"
    else:
        yield f"{first} and {second} are equally accurate"
    yield (
        f"of {comparison['rollouts']} rollouts that both scored, only {first} is right on "
        f"{comparison['only_first_right']}, and only {second} on {comparison['only_second_right']}"
    )
    for key in "accuracy", "auc":
        if ends := comparison["intervals"][key]:
            difference = comparison["differences"][key]
            yield f"difference in {key}: {difference:+z.2f} ({ends[0]:+z.2f}..{ends[1]:+z.2f})"
    ranking = comparison["differences"]["auc"]
    if ranking is not None and comparison["better"] and ranking <= 0:
        yield f"but {second} ranks rollouts at least as well, so it may only need another --threshold"
    elif not comparison["sure"] and _is_not_zero(comparison["intervals"]["auc"]):
        yield f"{first if ranking > 0 else second} ranks rollouts better, whatever the threshold"


def _is_not_zero(interval: list[float] | None) -> bool:
    return interval is not None and interval[0] * interval[1] > 0
