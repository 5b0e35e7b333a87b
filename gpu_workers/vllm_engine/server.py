"""Run vLLM's server as a child process, and keep it running."""

import logging
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Sequence
from typing import Literal

import httpx

from rewardline._gpu_workers.inputs.model_files import ModelError
from rewardline._gpu_workers.vllm_engine.process import HAND_OVER_TIMEOUT, VllmProcess

log = logging.getLogger("rewardline")

# The server's module has moved, and `vllm serve` fails in builds that are installed under another name.
ENTRY_POINT = """
try:
    from vllm.entrypoints.launchers.api_server.entry import main
except ModuleNotFoundError:
    import runpy
    runpy.run_module("vllm.entrypoints.openai.api_server", run_name="__main__", alter_sys=True)
else:
    main()
"""
EVERY_INTERFACE = "0.0.0.0"
CHECK_SECONDS = 1.0
LONGEST_RESTART_PAUSE = 60.0
HEALTH_TIMEOUT = 5.0
LONGEST_SILENCE = 120.0  # a busy server is slow to answer, so one timeout proves nothing
START_TIMEOUT = 3600.0  # it may have to download the weights
# A wake asks for all that vLLM took at its start, by default 90% of the GPU, while a trainer keeps some.
COLOCATED_MEMORY_SHARE = 0.5

_NO_SLEEP_MODE = re.compile(r"sleep mode is not supported", re.IGNORECASE)


class VllmServer:
    """Every method is safe to call from any thread. The address stays the same across restarts."""

    def __init__(
        self,
        path: str,
        *,
        task: Literal["score", "generate"],
        served_name: str,
        python: str | None = None,
        host: str = "127.0.0.1",
        api_key: str = "",
        dtype: str | None = None,
        max_length: int | None = None,
        args: Sequence[str] = (),
        sleeps: bool = False,
        trust_remote_code: bool = False,
    ) -> None:
        self.served_name = served_name
        self.args = tuple(args)
        self.headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._path, self._task, self._host, self._api_key = path, task, host, api_key
        self._python = os.path.expanduser(python or sys.executable)
        self._dtype, self._max_length = dtype, max_length
        self._colocated = self._has_sleep_mode = sleeps
        self._trust_remote_code = trust_remote_code
        if sleeps and host not in ("127.0.0.1", "localhost"):
            log.warning("%s: vLLM's control routes take no key, and will be open on %s", served_name, host)

        self._reservation = _reserve_port(host)
        self._port: int = self._reservation.getsockname()[1]
        self._root = f"http://{'127.0.0.1' if host == EVERY_INTERFACE else host}:{self._port}"
        # Without keep-alive, a connection that fails always says something about the server.
        limits = httpx.Limits(max_keepalive_connections=0)
        self._http = httpx.Client(base_url=self._root, headers=self.headers, limits=limits, trust_env=False)

        self._changing = threading.Lock()  # held to start, end, wake or check the process
        self._process: VllmProcess | None = None
        self._serving = False
        self._answered_at = 0.0
        self._wanted_awake = False
        self._stopped = threading.Event()
        self._supervisor: threading.Thread | None = None

    @property
    def url(self) -> str | None:
        """The base URL for others, or None while the server is down or asleep."""
        if not (self._serving and self._wanted_awake):
            return None
        return (
            f"http://{socket.gethostname() if self._host == EVERY_INTERFACE else self._host}:{self._port}/v1"
        )

    def start(self) -> None:
        self.wake()

    def wake(self) -> None:
        """Return once it serves, or once another thread has put it to sleep or stopped it."""
        if self._stopped.is_set():
            raise ModelError(f"vLLM for {self.served_name} has been stopped")
        self._wanted_awake = True
        with self._changing:
            try:
                self._bring_up()
            except BaseException:
                self._wanted_awake = False
                raise
            if self._supervisor is None:
                self._supervisor = threading.Thread(target=self._supervise, name="vllm", daemon=True)
                self._supervisor.start()

    def sleep(self) -> None:
        """Return once the GPU's memory is free. Calls in flight are aborted."""
        self._wanted_awake = False  # before the lock, to cut short a start that holds it
        with self._changing:
            was_serving, self._serving = self._serving, False
            if was_serving and not (self._has_sleep_mode and self._switch("/sleep?level=1", asleep=True)):
                self._end_process()

    def stop(self) -> None:
        self._stopped.set()
        with self._changing:
            self._end_process()
            self._http.close()
            self._reservation.close()

    def local_url(self, *, check: bool = False) -> str:
        """The base URL for this process. If the server is down, or `check` finds it dead, await a restart."""
        if check or not self._serving:
            with self._changing:
                self._bring_up()
        if self.url is None:
            state = "has been stopped" if self._stopped.is_set() else "is asleep"
            raise ModelError(f"vLLM for {self.served_name} {state}")
        return self._root

    def _supervise(self) -> None:
        pause = CHECK_SECONDS
        while not self._stopped.wait(pause):
            try:
                with self._changing:
                    self._bring_up()
                pause = CHECK_SECONDS
            except ModelError as error:
                pause = min(2 * pause, LONGEST_RESTART_PAUSE)
                log.warning("%s; trying again in %.0f s", error, pause)

    def _is_wanted(self) -> bool:
        return self._wanted_awake and not self._stopped.is_set()

    def _bring_up(self) -> None:
        if not self._is_wanted():
            return
        if self._process:
            if self._is_alive(self._process) if self._serving else self._switch("/wake_up", asleep=False):
                self._serving = True
                return
            log.warning("vLLM for %s died (%s); starting it again", self.served_name, self._end_process())
        try:
            self._launch()
        except ModelError as error:
            if not (self._has_sleep_mode and _NO_SLEEP_MODE.search(str(error))):
                raise
            log.info("this vLLM has no sleep mode, so %s will be stopped to free memory", self.served_name)
            self._has_sleep_mode = False
            self._launch()

    def _launch(self) -> None:
        try:
            self._process = process = VllmProcess(self._command(), self._environment())
        except OSError as error:
            raise ModelError(f"cannot run {self._python}: {error.strerror}") from error
        deadline = time.monotonic() + START_TIMEOUT
        try:
            while self._status("/health") != httpx.codes.OK:
                if not self._is_wanted():
                    return
                if process.has_ended() or time.monotonic() > deadline:
                    raise ModelError(self._start_failure(process.end()))
                time.sleep(0.1)
            if self._task == "score" and self._status("/classify") == httpx.codes.NOT_FOUND:
                raise ModelError(f"vLLM finds no classification head in {self._path}")
            self._serving, self._answered_at = True, time.monotonic()
        finally:
            if not self._serving:
                self._end_process()

    def _start_failure(self, cause: str) -> str:
        if "No module named 'vllm'" in cause:
            return f"vLLM is not installed for {self._python}"
        return f"vLLM cannot serve {self._path}: {cause}"

    def _end_process(self) -> str:
        process, self._process, self._serving = self._process, None, False
        return process.end() if process else ""

    def _is_alive(self, process: VllmProcess) -> bool:
        if process.has_ended():
            return False
        try:
            status = self._http.get("/health", timeout=HEALTH_TIMEOUT).status_code
        except httpx.TimeoutException:
            return time.monotonic() - self._answered_at < LONGEST_SILENCE
        except httpx.TransportError:
            return False
        self._answered_at = time.monotonic()
        return status == httpx.codes.OK  # the front end may outlive its engine

    def _status(self, route: str) -> int | None:
        try:
            return self._http.get(route, timeout=HEALTH_TIMEOUT).status_code
        except httpx.TransportError:
            return None

    def _switch(self, route: str, *, asleep: bool) -> bool:
        try:
            self._http.post(route, timeout=HAND_OVER_TIMEOUT).raise_for_status()
            state = self._http.get("/is_sleeping", timeout=HAND_OVER_TIMEOUT).raise_for_status().json()
            self._answered_at = time.monotonic()
            return state["is_sleeping"] is asleep
        except (httpx.HTTPError, ValueError, KeyError) as error:
            log.warning("vLLM for %s failed at %s: %s", self.served_name, route, str(error).split("\n")[0])
            return False

    def _command(self) -> list[str]:
        command = [self._python, "-c", ENTRY_POINT, "--model", self._path]
        # vLLM's own defaults for a classifier are ours too: a float32 head, the last token of a
        # causal model, and prefix caching wherever it is exact.
        command += ["--runner", "pooling" if self._task == "score" else "generate"]
        command += ["--disable-uvicorn-access-log"]
        if self._dtype:
            command += ["--dtype", self._dtype]
        if self._max_length:
            command += ["--max-model-len", str(self._max_length)]
        if self._has_sleep_mode:
            command += ["--enable-sleep-mode"]
        if self._colocated:
            command += ["--gpu-memory-utilization", str(COLOCATED_MEMORY_SHARE)]
        if self._trust_remote_code:
            command += ["--trust-remote-code"]
        # The last value of a flag wins, so `args` can override all but where we find the server.
        address = ["--host", self._host, "--port", str(self._port), "--served-model-name", self.served_name]
        return [*command, *self.args, *address]

    def _environment(self) -> dict[str, str]:
        environment = os.environ | {
            "VLLM_API_KEY": self._api_key,
            "VLLM_NO_USAGE_STATS": "1",
            "DO_NOT_TRACK": "1",
            "VLLM_SERVER_DEV_MODE": "1" if self._has_sleep_mode else "0",  # opens the routes for sleeping
            "PYTHONSAFEPATH": "1",  # a `vllm` folder in the working directory must not be imported
            "PYTHONUNBUFFERED": "1",
        }
        if folder := os.path.dirname(self._python):  # vLLM builds kernels with its environment's ninja
            environment["PATH"] = os.pathsep.join([folder, os.environ.get("PATH", os.defpath)])
        return environment


def _reserve_port(host: str) -> socket.socket:
    """Bound but not listening: vLLM can bind it too, yet nobody who asks for a free port is given it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        reservation.bind((host, 0))
    except OSError as error:
        reservation.close()
        raise ModelError(f"cannot listen on {host}: {error.strerror}") from error
    return reservation
