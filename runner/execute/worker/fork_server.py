"""The fork server: loads torch once, and forks a worker for each task.

It never touches the GPU, since a CUDA context doesn't survive a fork. multiprocessing's fork
server would import the user's main script again, and leaves workers behind when it is killed.
"""

from __future__ import annotations

import ctypes
import faulthandler
import fcntl
import gc
import importlib
import logging
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from runner.execute.messages import Exited, Forked, Order, Reply, decode, encode
from runner.execute.provenance.imported import WATCH
from runner.secrets import blanked, traces_of
from runner.store.log import append_output

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_CHUNK_BYTES = 2**20


def main() -> NoReturn:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    # What a worker leaves behind, even in a session of its own, then becomes our child.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    gc.disable()  # Imports make no garbage, and looking for some takes a fifth of their time.
    from runner.execute.worker.tasks import work

    with suppress(ImportError):  # Once for all workers. It doesn't start the driver.
        importlib.import_module("cuda.bindings.driver")
    WATCH.look()  # Each worker then has only its own imports to look at.
    gc.freeze()  # A worker's collections then skip torch's objects, and copy none of their pages.
    gc.enable()
    for line in filter(bytes.strip, channel.makefile("rb")):
        order = decode(line, Order)
        output = _Output(Path(order.log))
        if not (pid := os.fork()):
            _become_worker(channel, order, output, work)
        os.close(output.write_end)
        channel.sendall(encode(Exited(_watch(pid, channel, output))))
    os._exit(0)


class _Output:
    """Takes what a worker prints to its log, which has a limit and must hold no credentials."""

    def __init__(self, log: Path) -> None:
        self.log, self.pending = log, b""
        self.secrets = traces_of(os.environ)
        self.read_end, self.write_end = os.pipe()
        os.set_blocking(self.read_end, False)
        with suppress(OSError):  # With more room, a call that prints seldom has to wait.
            fcntl.fcntl(self.read_end, fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)

    def pass_on(self, is_last: bool = False) -> None:
        with suppress(BlockingIOError):
            self.pending += os.read(self.read_end, _CHUNK_BYTES)
        text = blanked(self.pending, self.secrets)
        # What may be the start of a credential waits for the rest of it.
        starts = (
            value[:n]
            for value in map(os.fsencode, self.secrets.values())
            for n in range(len(value))
        )
        held = 0 if is_last else max((len(s) for s in starts if text.endswith(s)), default=0)
        whole, self.pending = text[: len(text) - held], text[len(text) - held :]
        if whole:
            with suppress(OSError):  # A full disk will show when the rows are stored.
                append_output(self.log, whole)
        if is_last:
            os.close(self.read_end)


def _watch(pid: int, channel: socket.socket, output: _Output) -> int:
    """Wait for the worker's exit code. The supervisor's death kills it."""

    def kill_worker_and_children() -> None:
        for kill in (os.killpg, os.kill):
            with suppress(ProcessLookupError, PermissionError):
                kill(pid, signal.SIGKILL)

    def shut_down(*_: object) -> NoReturn:
        kill_worker_and_children()
        _reap_all()
        output.pass_on(is_last=True)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        os._exit(1)

    signal.signal(signal.SIGTERM, shut_down)
    # WNOWAIT keeps the process ID taken, so that the kill below can't hit a stranger.
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        # Not woken by each line that is printed, which would take a core from the call.
        if select.select([channel], [], [], 0.01)[0]:
            shut_down()
        if select.select([output.read_end], [], [], 0)[0]:
            output.pass_on()
    kill_worker_and_children()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    _reap_all()
    output.pass_on(is_last=True)
    return code


def _reap_all() -> None:
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for child in psutil.Process().children():
                    os.kill(child.pid, signal.SIGKILL)
                os.wait()


def _become_worker(
    channel: socket.socket, order: Order, output: _Output, work: Callable[..., None]
) -> NoReturn:
    def send(reply: Reply) -> None:
        channel.sendall(encode(reply))

    code = 1
    try:
        os.setpgid(0, 0)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):  # If memory runs out, the worker is the one to go.
            Path("/proc/self/oom_score_adj").write_text("1000")
        os.dup2(output.write_end, 1)
        os.dup2(output.write_end, 2)
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1)
        logging.basicConfig(level=logging.INFO, format="%(name)s %(levelname)s: %(message)s")
        send(Forked(os.getpid()))
        work(order.task, send)
        code = 0
    finally:
        os._exit(code)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)
