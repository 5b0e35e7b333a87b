import errno
import json
import os
import statistics
from pathlib import Path

import pytest

from rewardline import GroupResult, RewardlineError
from rewardline.cli._output import output, result_lines
from rewardline.cli._summary import Tally

RESULT = GroupResult(
    id="a\u2028", step=0, status="done", rewards=[1], advantages=[0], mask=[1], components={}, errors=[None]
)


@pytest.mark.parametrize(
    ("stop", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), RewardlineError)],
)
@pytest.mark.parametrize("before", [{}, {"out": "earlier"}])
def test_a_run_that_stops_while_it_writes_leaves_the_folder_as_it_was(tmp_path, stop, raised, before):
    def results():
        yield from [RESULT] * 200
        raise stop

    for name, text in before.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(raised), output(tmp_path / "out", []) as write:
        write(result_lines(results()))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before


def test_a_replaced_file_keeps_its_link_and_its_mode(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "out").symlink_to("real")
    with output(tmp_path / "out", [Path("recipe:fapo")]) as write:
        write(result_lines([RESULT]))
    [line] = (tmp_path / "real").read_text().splitlines()
    assert (json.loads(line), (tmp_path / "out").stat().st_mode & 0o777) == (RESULT.to_dict(), 0o600)


def test_a_pipe_is_written_to_and_not_replaced():
    reading, writing = os.pipe()
    with output(Path(f"/dev/fd/{writing}"), []) as write:
        write(result_lines([RESULT]))
    os.close(writing)
    with open(reading) as pipe:
        assert json.load(pipe) == RESULT.to_dict()


def test_a_full_device_is_named():
    with (
        pytest.raises(RewardlineError, match="--out /dev/full: No space left"),
        output(Path("/dev/full"), []) as write,
    ):
        write(result_lines([RESULT]))


def test_running_sums_keep_a_small_spread_around_a_large_mean():
    values, tally = [1e9 + n / 8 for n in range(100)], Tally()
    for value in values:
        tally.add("g", [value, None], [None, None])
    spread = [statistics.mean(values), statistics.stdev(values), min(values), max(values)]
    assert tally.row()[:6] == pytest.approx([100, 100, *spread])
