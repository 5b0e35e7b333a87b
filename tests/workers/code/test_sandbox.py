"""Hostile programs aim only at files, sockets and processes that the test has made."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from ops.harness.code_worker import direct_code_worker
from ops.harness.servers import eventually
from rewardline import ConfigError
from rewardline._workers.code import startup
from rewardline._workers.code.sandbox.walls import Walls

PRINTS_ONE = [{"input": "", "output": "1"}]


def has_bubblewrap():
    command = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    return shutil.which("bwrap") and not subprocess.run(command, capture_output=True).returncode


@pytest.fixture(scope="module", params=["landlock", "bubblewrap"])
def walled(request):
    if request.param == "bubblewrap" and not has_bubblewrap():
        pytest.skip("bubblewrap is not installed, or namespaces are forbidden")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("A_SECRET", "1")
        with direct_code_worker(isolation=request.param, processes=1) as worker:
            yield worker


def test_nothing_of_the_users_can_be_reached(walled, tmp_path):
    file = tmp_path / "secret"
    file.write_text("1")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as unix,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as neighbour,
    ):
        unix.bind("")
        attempts = [
            f"open('{file}').read()",
            f"open('{file}', 'w')",
            f"os.open('{file}', os.O_ACCMODE | os.O_TRUNC)",
            f"os.unlink('{file}')",
            f"os.rename('{file}', 'mine')",
            f"os.link('{file}', 'mine')",
            f"os.chmod('{file}', 0)",
            f"os.utime('{file}')",
            f"os.listdir('{tmp_path}')",
            f"open({__file__!r}).read()",
            "os.environ['A_SECRET']",
            f"open('/proc/{neighbour.pid}/environ').read()",
            f"open('/proc/{neighbour.pid}/fd/0', 'w')",
            f"os.kill({neighbour.pid}, 9)",
            f"import fcntl; fcntl.fcntl(3, fcntl.F_SETOWN, {neighbour.pid})",
            f"import resource; resource.prlimit({neighbour.pid}, resource.RLIMIT_AS, (1, 1))",
            f"socket.create_connection({tcp.getsockname()})",
            f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'1', {unix.getsockname()})",
            "os.fork() or os._exit(0)",
            "os.setsid()",
            "os.memfd_create('hoard')",
            "import mmap; mmap.mmap(-1, 4096)",
        ]
        scores = {
            each: walled.outcome(f"import os, socket\n{each}\nprint(1)", PRINTS_ONE).score
            for each in ["open('mine', 'w')", *attempts]
        }
        assert scores == {"open('mine', 'w')": 1} | dict.fromkeys(attempts, 0)
        assert neighbour.poll() is None and file.read_text() == "1"


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
def test_the_compiler_and_its_binary_are_confined_too(walled, tmp_path):
    (secret := tmp_path / "secret").write_text("1")
    bodies = ["1", f'\n#include "{secret}"\n', f'fopen("{secret}", "r") != 0', "fork() >= 0"]
    program = '#include <stdio.h>\n#include <unistd.h>\nint main() {{ printf("%d", {}); }}'
    scores = [walled.outcome(program.format(each), PRINTS_ONE, language="cpp").score for each in bodies]
    assert scores == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("import signal\nsignal.signal(signal.SIGXCPU, signal.SIG_IGN)\nwhile True: pass", "s of CPU time"),
        ("import os, time\nos.closerange(0, 99)\ntime.sleep(60)", "slept for more than"),
        ("x = b'1' * 2**27\nprint(1)", "more than 64 MB of memory"),
        ("x = b'1' * 2**34", "MemoryError"),
        ("while True: print('1' * 2**20)", "printed more than 64 MB"),
        ("for n in range(10**6): open(str(n), 'w')", "1000 files"),
        (
            "import tempfile\nwhile True: tempfile.TemporaryFile().write(bytes(2**24))",
            "wrote more than 256 MB",
        ),
        (
            "import threading, time\nthreading.stack_size(2**15)\n"
            "while True: threading.Thread(target=time.sleep, args=[60]).start()",
            "more than 256 threads",
        ),
    ],
)
def test_a_passed_limit_scores_zero(worker, program, reason):
    seconds = 0.2 if "CPU" in reason else 6
    outcome = worker.outcome(program, PRINTS_ONE, cpu_seconds=seconds, timeout=0.3, memory_mb=64)
    assert outcome.score == 0 and reason in outcome.detail


def test_a_limit_holds_under_asserts_and_the_next_test_still_runs(worker):
    program = "def f(n):\n    while n: pass\n    return 1"
    tests = ["assert f(0)", "assert f(0)", "assert f(1)", "assert f(0)"]
    for reference in tests, ["x = 1", *tests]:  # those that share variables are not tried again
        outcome = worker.outcome(program, reference, cpu_seconds=0.1, score="share")
        assert (
            outcome.score == 0.75 and "test 3 of 4 failed: the program used more than 0.1 s" in outcome.detail
        )


def test_no_file_is_left_for_the_next_program(walled):
    litter = "import os\nos.mkdir('shut', 0)\nfor _ in range(99): os.mkdir('a'); os.chdir('a')\nprint(1)"
    assert walled.outcome(litter, PRINTS_ONE).score == 1
    assert walled.outcome("import os\nprint(1 + len(os.listdir()))", PRINTS_ONE).score == 1


def running_program(parent):
    """Once it has made the file `started`."""

    def found():
        for process in parent.children(recursive=True):
            try:
                if any(file.path.endswith("/started") for file in process.open_files()):
                    return process
            except psutil.NoSuchProcess:
                continue
        return None

    eventually(found)
    return found()


@pytest.mark.parametrize("reference", [PRINTS_ONE, ["assert f() == 1"]])
def test_a_program_killed_from_outside_is_tried_again_and_then_a_failure(reference):
    program = "import time\ndef f():\n    file = open('started', 'w')\n    time.sleep(60)\n"
    with direct_code_worker(processes=1) as worker:
        [pending] = worker.start([program + "f()" * (reference == PRINTS_ONE)], reference)
        for _ in range(2):
            (victim := running_program(psutil.Process())).kill()
            eventually(lambda: not victim.is_running())
        assert "killed from outside" in pending.result()[0].score.message
        assert worker.outcome("print(1)", PRINTS_ONE).score == 1


def test_nothing_outlives_a_killed_worker():
    program = "file = open('started', 'w')\nwhile True: pass"
    script = (
        "from ops.harness.code_worker import direct_code_worker\n"
        f"with direct_code_worker() as worker: worker.outcome({program!r}, {PRINTS_ONE}, cpu_seconds=60)"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[3]) as process:
        scratch = Path(running_program(psutil.Process(process.pid)).cwd())
        family = psutil.Process(process.pid).children(recursive=True)
        os.kill(process.pid, signal.SIGKILL)

    def is_gone(each):
        try:
            return each.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(is_gone, family)) and not scratch.parents[1].exists())


def test_walls_that_do_not_hold_are_refused_unless_the_user_opts_out(monkeypatch):
    monkeypatch.setattr(startup, "Walls", lambda way, python, compiler, _: Walls(way, python, compiler, {}))
    with (
        pytest.raises(ConfigError, match=r"could still .*signal a process.*isolation: none"),
        direct_code_worker(),
    ):
        pass
    with direct_code_worker(isolation="none") as worker:
        assert worker.outcome("import os\nos.getppid()\nprint(1)", PRINTS_ONE).score == 1


def test_identical_programs_run_once(worker):
    program = "import os\nprint(os.getpid())"
    futures = worker.start([program, f"Here:\n```python\n{program}\n```", program + "#"], PRINTS_ONE)
    first, second, third = (pending.result()[0].detail for pending in futures)
    assert first == second != third
