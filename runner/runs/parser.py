"""The words of a request, which the command line and `runner.run` both take."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import NoReturn

from runner.workload import BadInput

COMMANDS = {
    "summary": "Tables and exports of every run at or below the paths",
    "report": "One self-contained HTML file about the runs",
    "compare": "Faster, slower or the same; exits 1 if a row got slower or stopped being ok",
    "history": "Each row across runs and commits, with its steps marked",
    "reproduce": "Run a job or a sweep again from what it saved, and compare",
    "resume": "Measure the rows that an interrupted run lacks",
    "shapes": "The GEMMs of a Hugging Face model, with counts, as a file for sizes=",
    "list": "Workloads, presets and keys",
    "doctor": "Which devices, timers, precisions and extras work on this machine",
    "selfcheck": "Each timer's error on kernels of known length",
}
FORMATS = ("table", "csv", "tsv", "json", "markdown")


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str = "", description: str = "") -> None:
        super().__init__(
            prog=f"python -m runner {command}".strip(),
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            usage=None if command else argparse.SUPPRESS,
        )

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message[0].upper()}{message[1:]}. See: {self.prog} --help")

    def add_format(self, *more: str) -> None:
        choices = (*FORMATS, *more)
        self.add_argument("--format", choices=choices, default="table", help="of standard output")

    def add_config_dir(self) -> None:
        names = ("-cd", "--config-dir", "-cp", "--config-path")
        self.add_argument(*names, type=Path, metavar="DIR", help="a folder with your own groups")

    def add_request(self, saved: bool = False) -> None:
        """`saved` is for a command that works on a saved run."""
        if saved:
            self.add_argument("source", type=Path, metavar="RUN")
        else:
            about = "a config file or a run"
            self.add_argument("--from", dest="source", type=Path, metavar="PATH", help=about)
            self.add_argument("-cn", "--config-name", help="as --from, in the config folder")
            # The job's config is always shown resolved, and running is the default.
            self.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)
            self.add_argument("-r", "--run", action="store_true", help=argparse.SUPPRESS)
        self.add_argument("overrides", nargs="*", default=[], help="KEY=VALUE, in Hydra's grammar")
        self.add_argument("-m", "--multirun", action="store_true", help="a job per swept value")
        self.add_argument("--trust", action="store_true", help="let the config file name code")
        self.add_config_dir()
        self.add_format()
