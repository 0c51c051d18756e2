"""The supervisor's end of the fork server."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from runner.config.schema import Config
from runner.execute.messages import (
    Advanced,
    Exited,
    Failed,
    Forked,
    Order,
    Reply,
    Task,
    decode,
    encode,
)
from runner.files import HOME, cache_dir, has_home, scratch_folder
from runner.secrets import hidden, traces_of
from runner.store.records import Status
from runner.workload import BadInput

#: Loading torch and a workload from a cold network disk can take minutes.
_START_S = 600.0
#: The signals that no fault in a kernel raises.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_SERVER = "runner.execute.worker.fork_server"


class ForkClient:
    """Runs tasks, one at a time, each in a fresh process."""

    #: Variables that every job gets, unless it sets them itself.
    base_env: Mapping[str, str] = {}
    aborted = False

    def abort(self) -> None:
        """From another thread. The running task ends as under Ctrl-C, with nobody to blame."""
        self.aborted = True
        with suppress(AttributeError, OSError):
            self.channel.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> ForkClient:
        self._cleanup = ExitStack()
        self.scratch = self._cleanup.enter_context(scratch_folder())
        self.env: Mapping[str, str] = {}
        self._start_server()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_server()
        self._cleanup.close()

    def _start_server(self) -> None:
        self.channel, far_end = socket.socketpair()
        self.received = bytearray()
        # The current folder goes last, so that a runner.py or a torch.py there hides nothing.
        here = os.getcwd()
        folders = [folder for folder in sys.path if os.path.abspath(folder) != here]
        search_path = [here, *folders] if here == str(HOME) else [*folders, here]
        search_path[:0] = filter(None, self.env.get("PYTHONPATH", "").split(os.pathsep))
        with far_end, (self.scratch / "server.log").open("wb") as log:
            self.server = subprocess.Popen(
                [*python_running(_SERVER, search_path), str(far_end.fileno())],
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={
                    **_homeless_env(),
                    **os.environ,
                    **self.base_env,
                    **self.env,
                    "PYTHONPATH": os.pathsep.join(search_path),
                },
                start_new_session=True,  # Ctrl-C is for the supervisor, which then cleans up.
            )

    def _stop_server(self) -> None:
        self.channel.close()
        self.server.terminate()
        try:
            self.server.wait(10)
        except subprocess.TimeoutExpired:
            self.server.kill()
            self.server.wait()

    def run(self, task: Task, log: Path, timeout_s: float, config: Config) -> Iterator[Reply]:
        """Yield the worker's replies, each of which renews its time. A bad end is a `Failed`."""
        if self.aborted:
            raise KeyboardInterrupt
        if (env := config.variables) != self.env:  # Libraries read their variables as they load.
            self._stop_server()
            self.env = env
            self._start_server()
        pid, deadline, timed_out = 0, time.monotonic() + _START_S, False
        try:
            self.channel.settimeout(None)
            self.channel.sendall(encode(Order(task, str(log))))
            while not isinstance(reply := self._receive(deadline), Exited):
                if isinstance(reply, Forked):
                    pid = reply.pid
                elif reply:
                    yield reply
                    if not isinstance(reply, Advanced):
                        deadline = time.monotonic() + timeout_s
                elif pid and not timed_out:
                    _dump_stack_and_kill(pid)
                    deadline, timed_out = time.monotonic() + 60, True
                else:
                    raise ConnectionError
        except ConnectionError:
            if self.aborted:
                raise KeyboardInterrupt from None
            was_killed, reason = self._restart_lost_server()
            yield Failed(Status.CRASHED, reason, was_killed)
            return
        if timed_out:
            yield Failed(Status.TIMEOUT, f"No result in {timeout_s:g} s. Raise timeout.")
        elif reply.code:
            yield Failed(Status.CRASHED, _describe_exit(reply.code), -reply.code in _FROM_OUTSIDE)

    def ask(self, task: Task, timeout_s: float, config: Config) -> Iterator[Reply]:
        """For a task that belongs to no job, and whose failure is bad input."""
        for reply in self.run(task, self.scratch / "task.log", timeout_s, config):
            if isinstance(reply, Failed):
                raise BadInput(reply.reason)
            yield reply

    def _receive(self, deadline: float) -> Reply | None:
        """The next reply. None at the deadline."""
        while True:
            while (end := self.received.find(b"\n")) >= 0:
                line = self.received[:end]
                del self.received[: end + 1]
                with suppress(json.JSONDecodeError):
                    return decode(line, Reply)
            self.channel.settimeout(max(deadline - time.monotonic(), 1e-3))
            try:
                chunk = self.channel.recv(2**20)
            except TimeoutError:
                return None
            if not chunk:
                raise ConnectionError
            self.received += chunk

    def _restart_lost_server(self) -> tuple[bool, str]:
        """Whether it was killed, and the reason for the rows that it cost."""
        self._stop_server()
        last_words = (self.scratch / "server.log").read_text(errors="replace").strip()
        last_line = hidden(last_words.rpartition("\n")[2], traces_of({**os.environ, **self.env}))
        was_killed = -self.server.returncode in _FROM_OUTSIDE
        self._start_server()
        return was_killed, f"The process that loads torch stopped. {last_line}".strip()


def _homeless_env() -> dict[str, str]:
    """Triton and torch look for a home folder and a user's name, which a container may lack."""
    if has_home():
        return {}
    return {"TRITON_HOME": str(cache_dir("triton")), "USER": f"uid{os.getuid()}"}


def python_running(module: str, search_path: list[str]) -> list[str]:
    """As `python -m`, which would put the current folder first."""
    start = f"import sys; sys.path[:] = {search_path!r}; import {module}; {module}.main()"
    return [sys.executable, "-u", "-c", start]


def _dump_stack_and_kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGUSR1)
        time.sleep(0.2)
        os.killpg(pid, signal.SIGKILL)


def _describe_exit(code: int) -> str:
    if code > 0:
        return f"The worker exited with code {code}."
    hint = " The system may have run out of memory." if code == -signal.SIGKILL else ""
    name = {number: number.name for number in signal.Signals}.get(-code, f"signal {-code}")  # type: ignore[call-overload]
    return f"The worker died of {name} ({signal.strsignal(-code)}).{hint}"
