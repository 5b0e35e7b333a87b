"""Lay out token sequences so that each distinct prefix is computed once.

In lexicographic order, no earlier sequence shares more with a sequence than the one just before it. So each
adds one segment, the tokens after that common prefix, and the segments together are the prefix tree.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch


class Segment(NamedTuple):
    shared: int  # how many tokens come before it, all of them computed by earlier segments
    ids: list[int]  # never empty


@dataclass(frozen=True)
class Pass:
    """One forward pass. Its table of keys has the rows carried over from the last pass, then its own."""

    ids: torch.Tensor
    positions: torch.Tensor
    lengths: list[int]  # of each segment
    contexts: list[torch.Tensor]  # for each segment, the table's rows for its whole sequence, in order
    carry: torch.Tensor  # the table's rows that the next pass begins with


def split_into_segments(sequences: Sequence[list[int]]) -> tuple[list[Segment], list[int]]:
    """Return the segments and, for each sequence, the index of the segment that it ends with."""
    segments: list[Segment] = []
    endings = [0] * len(sequences)
    previous: list[int] = []
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        ids = sequences[index]
        shared = _common_length(previous, ids)
        if shared < len(ids):  # otherwise a duplicate, since a proper prefix sorts first
            segments.append(Segment(shared, ids[shared:]))
        endings[index] = len(segments) - 1
        previous = ids
    return segments, endings


def plan_passes(segments: Sequence[Segment], budget: int) -> Iterator[Pass]:
    """Fill each pass with up to `budget` tokens. A segment longer than that runs alone."""
    start = tokens = 0
    for index, segment in enumerate(segments):
        if tokens and tokens + len(segment.ids) > budget:
            yield _lay_out(segments[start:index], segment.shared)
            start, tokens = index, 0
        tokens += len(segment.ids)
    if tokens:
        yield _lay_out(segments[start:], 0)


def _lay_out(segments: Sequence[Segment], shared_with_next: int) -> Pass:
    row = segments[0].shared
    context = torch.arange(row)
    ids: list[int] = []
    positions, contexts = [], []
    for shared, own in segments:
        context = torch.cat([context[:shared], torch.arange(row, row + len(own))])
        contexts.append(context)
        positions.append(torch.arange(shared, shared + len(own)))
        ids += own
        row += len(own)
    lengths = [len(segment.ids) for segment in segments]
    return Pass(torch.tensor(ids), torch.cat(positions), lengths, contexts, context[:shared_with_next])


def _common_length(first: list[int], second: list[int]) -> int:
    # Bisecting on slices leaves the comparisons to C.
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
