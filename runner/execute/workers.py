"""The supervisor's end of the fork server."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

#: Loading torch and a workload from a cold network disk can take minutes.
_START_S = 600.0


class Workers:
    """Runs requests, one at a time, each in a fresh process."""

    def __enter__(self) -> Workers:
        self._scratch = tempfile.TemporaryDirectory(prefix="runner-")
        self.scratch = Path(self._scratch.name)
        self._start_server()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_server()
        self._scratch.cleanup()

    def _start_server(self) -> None:
        self.channel, far_end = socket.socketpair()
        self.received = bytearray()
        search_path = os.pathsep.join(filter(None, sys.path))
        with far_end, (self.scratch / "server.log").open("wb") as log:
            self.server = subprocess.Popen(
                [sys.executable, "-u", "-m", "runner.execute.server", str(far_end.fileno())],
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"KINETO_LOG_LEVEL": "5", **os.environ, "PYTHONPATH": search_path},
                start_new_session=True,  # Ctrl-C is for the supervisor, which then cleans up.
            )

    def _stop_server(self) -> None:
        self.channel.close()
        self.server.terminate()
        try:
            self.server.wait(10)
        except subprocess.TimeoutExpired:
            self.server.kill()

    def run(self, request: dict[str, Any], log: Path, timeout_s: float) -> Iterator[dict[str, Any]]:
        """Yield the worker's messages. Each message renews its time.

        If it doesn't end well, one message has a "failure" and the "status" of the rows to blame.
        """
        pid, deadline, timed_out = 0, time.monotonic() + _START_S, False
        try:
            self.channel.settimeout(None)
            self.channel.sendall(json.dumps({**request, "log": str(log)}).encode() + b"\n")
            while "exit" not in (message := self._receive(deadline)):
                if "pid" in message:
                    pid = message["pid"]
                elif message:
                    yield message
                    deadline = time.monotonic() + timeout_s
                elif pid and not timed_out:
                    _dump_stack_and_kill(pid)
                    deadline, timed_out = time.monotonic() + 60, True
                else:
                    raise ConnectionError
        except ConnectionError:
            yield {"status": "crashed", "failure": self._restart_lost_server()}
            return
        if timed_out:
            yield {"status": "timeout", "failure": f"No result in {timeout_s:g} s. Raise timeout."}
        elif message["exit"]:
            yield {"status": "crashed", "failure": _describe_exit(message["exit"])}

    def _receive(self, deadline: float) -> dict[str, Any]:
        """The next message. Empty at the deadline."""
        while True:
            while (end := self.received.find(b"\n")) >= 0:
                line = self.received[:end]
                del self.received[: end + 1]
                with suppress(ValueError):
                    return json.loads(line)
            self.channel.settimeout(max(deadline - time.monotonic(), 1e-3))
            try:
                chunk = self.channel.recv(2**20)
            except TimeoutError:
                return {}
            if not chunk:
                raise ConnectionError
            self.received += chunk

    def _restart_lost_server(self) -> str:
        self._stop_server()
        last_words = (self.scratch / "server.log").read_text(errors="replace").strip()
        self._start_server()
        return f"The process that loads torch stopped. {last_words.rpartition(chr(10))[2]}".strip()


def _dump_stack_and_kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGUSR1)
        time.sleep(0.2)
        os.killpg(pid, signal.SIGKILL)


def _describe_exit(code: int) -> str:
    if code > 0:
        return f"The worker exited with code {code}."
    hint = " The system may have run out of memory." if code == -signal.SIGKILL else ""
    return f"The worker died of {signal.Signals(-code).name} ({signal.strsignal(-code)}).{hint}"
