"""The command line's flags and help."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from runner.workload import BadInput

_HELP = """\
A GPU benchmark runner driven by YAML.

Examples:
  python -m runner                                     FP8 GEMM, our kernel against cuBLAS
  python -m runner workload=fp8_gemm 'sizes=[512,8192]' -m
  python -m runner precision=fp8,fp8_fast sizes=llm -m  a job per precision
  python -m runner +workload.impls.mine=my.py:gemm     check and time your kernel too
  python -m runner workload=peak                       what this card can do
  python -m runner --from team.yaml seed=1             run a shared config

Commands (each has its own --help):
  summary PATH...             tables and exports of saved runs
  report PATH... -o FILE      one HTML file with plots
  compare OLD NEW             faster, slower or the same; exits 1 on a regression
  reproduce RUN [OVERRIDE...] run again from what was saved, and compare
  resume RUN                  do what an interrupted run left out
  list                        workloads, presets and keys
  doctor                      what works on this machine
  selfcheck                   each timer's error on this machine
"""
COMMANDS = ("summary", "report", "compare", "reproduce", "resume", "list", "doctor", "selfcheck")
FORMATS = ("table", "csv", "tsv", "json", "markdown")


class _Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str) -> None:
        super().__init__(
            prog=f"python -m runner {command}".strip(),
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            usage=None if command else argparse.SUPPRESS,
        )

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message[0].upper()}{message[1:]}. See: {self.prog} --help")

    def add_format(self) -> None:
        self.add_argument("--format", choices=FORMATS, default="table", help="of standard output")

    def add_run_flags(self) -> None:
        self.add_argument("overrides", nargs="*", default=[], help="KEY=VALUE, in Hydra's grammar")
        self.add_argument("--trust", action="store_true", help="let the config file name code")
        self.add_argument("-cd", "--config-dir", type=Path, help="a folder with your own groups")
        self.add_format()

    def add_multirun(self) -> None:
        self.add_argument("-m", "--multirun", action="store_true", help="a job per swept value")

    def add_threshold(self) -> None:
        self.add_argument(
            "--threshold", type=_percent, metavar="PERCENT", help="least change that counts (3)"
        )


def _percent(text: str) -> float:
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = 0
    if not 0 < percent < 1e6:
        raise argparse.ArgumentTypeError(f"'{text}' is not a percentage above 0, such as 5")
    return percent / 100


def parse(argv: Sequence[str]) -> argparse.Namespace:
    command = argv[0] if argv and argv[0] in COMMANDS else ""
    arguments = _parser(command).parse_intermixed_args(argv[1:] if command else argv)
    arguments.command = command or "run"
    return arguments


def _parser(command: str) -> _Parser:
    if not command:
        parser = _Parser("", _HELP)
        parser.add_multirun()
        parser.add_argument(
            "--from", dest="source", type=Path, metavar="PATH", help="a config file or a run"
        )
        parser.add_run_flags()
        _add_hydra_flags(parser)
    elif command == "summary":
        parser = _Parser(command, "Show every run at or below the paths.")
        parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
        parser.add_format()
        _add_filter(parser)
        parser.add_argument("--pivot", action="store_true", help="sizes down, impls across")
        parser.add_argument("--across", metavar="COLUMN", help="pivot with this across")
        parser.add_argument("--value", metavar="COLUMN", help="pivot with this in the cells")
    elif command == "report":
        parser = _Parser(command, "Write one self-contained HTML file about the runs.")
        parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
        parser.add_argument("-o", "--output", type=Path, default=Path("report.html"))
    elif command == "compare":
        parser = _Parser(command, "Exits 1 if a row got slower or stopped being ok.")
        parser.add_argument("old", type=Path, metavar="OLD")
        parser.add_argument("new", type=Path, metavar="NEW")
        parser.add_threshold()
        parser.add_format()
        _add_filter(parser)
    elif command == "reproduce":
        parser = _Parser(command, "Run a job or a sweep again from what it saved, and compare.")
        parser.add_argument("source", type=Path, metavar="RUN")
        parser.add_run_flags()
        parser.add_multirun()
        parser.add_threshold()
    elif command == "resume":
        parser = _Parser(command, "Measure the rows that a run lacks.")
        parser.add_argument("source", type=Path, metavar="RUN")
        parser.add_run_flags()
    elif command == "list":
        parser = _Parser(command, "Show the workloads, presets and keys.")
        parser.add_argument("-cd", "--config-dir", type=Path, help="a folder with your own groups")
    else:
        about = {
            "doctor": "Say which devices, timers, precisions and extras work here.",
            "selfcheck": "Time kernels of known length with each timer.",
        }
        parser = _Parser(command, about[command])
        parser.add_argument("device", nargs="?", default="auto", metavar="device=NAME")
    return parser


def _add_filter(parser: _Parser) -> None:
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="COLUMN=A,B",
        help="keep these rows; COLUMN!=A drops them; may be repeated",
    )


def _add_hydra_flags(parser: _Parser) -> None:
    flags = parser.add_argument_group("Hydra's flags")
    flags.add_argument("-c", "--cfg", choices=("job", "hydra", "all"), help="show the config")
    flags.add_argument("-p", "--package", help="show only this part of it")
    flags.add_argument("-cn", "--config-name", help="as --from, for a file in the config folder")
    flags.add_argument("-cp", "--config-path", dest="config_dir", type=Path, help="as -cd")
    flags.add_argument("-i", "--info", nargs="?", const="all", help="show how Hydra is set up")
    flags.add_argument("-sc", "--shell-completion", action="store_true", help="set up completion")
    flags.add_argument("--hydra-help", action="store_true", help="show Hydra's own help")
    flags.add_argument("--version", action="store_true", help="show the version")
    # The job's config is always shown resolved, and running is the default.
    flags.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)
    flags.add_argument("-r", "--run", action="store_true", help=argparse.SUPPRESS)
