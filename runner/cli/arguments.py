"""The command line's flags and help."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from runner.runs.parser import COMMANDS, Parser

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
""" + "".join(f"  {name:11}{about}\n" for name, about in COMMANDS.items())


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


def _parser(command: str) -> Parser:
    parser = Parser(command, COMMANDS.get(command, _HELP))
    if command in ("", "reproduce", "resume"):
        parser.add_request(saved=bool(command))
    if command in ("summary", "report", "history"):
        parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    if command in ("summary", "compare", "history"):
        parser.add_format(*(("bencher", "github-benchmark") if command == "summary" else ()))
        about = "keep these rows; COLUMN!=A drops them; may be repeated"
        parser.add_argument(
            "--where", action="append", default=[], metavar="COLUMN=A,B", help=about
        )
    if command in ("compare", "reproduce", "history"):
        about = "least change that counts (3)"
        parser.add_argument("--threshold", type=_percent, metavar="PERCENT", help=about)
    if command in ("", "resume", "summary"):
        parser.add_argument("--kernels", action="store_true", help="show the time of each kernel")
        parser.add_argument("--parts", action="store_true", help="show a model's time by part")
    if not command:
        _add_hydra_flags(parser)
    elif command == "summary":
        parser.add_argument("--pivot", action="store_true", help="sizes down, impls across")
        parser.add_argument("--across", metavar="COLUMN", help="pivot with this across")
        parser.add_argument("--value", metavar="COLUMN", help="pivot with this in the cells")
        parser.add_argument("--best", action="store_true", help="only each case's fastest params")
    elif command == "shapes":
        parser.add_argument("model", metavar="MODEL", help="a name on the hub, or a folder")
        parser.add_argument("--tokens", default="1,16,512", help="values of M (1,16,512)")
        parser.add_argument("-o", "--output", type=Path, help="a .csv file; else standard output")
    elif command == "report":
        parser.add_argument("-o", "--output", type=Path, default=Path("report.html"))
    elif command == "compare":
        parser.add_argument("old", type=Path, metavar="OLD")
        parser.add_argument("new", type=Path, metavar="NEW")
        about = "also fail on missing, newly failing and unclear rows"
        parser.add_argument("--strict", action="store_true", help=about)
    elif command == "reproduce":
        about = "run the saved source, instead of today's"
        parser.add_argument("--snapshot", action="store_true", help=about)
    elif command == "list":
        parser.add_config_dir()
    elif command in ("doctor", "selfcheck"):
        parser.add_argument("device", nargs="?", default="auto", metavar="device=NAME")
    return parser


def _add_hydra_flags(parser: Parser) -> None:
    flags = parser.add_argument_group("Hydra's flags")
    flags.add_argument("-c", "--cfg", choices=("job", "hydra", "all"), help="show the config")
    flags.add_argument("-p", "--package", help="show only this part of it")
    flags.add_argument("-i", "--info", nargs="?", const="all", help="show how Hydra is set up")
    flags.add_argument("-sc", "--shell-completion", action="store_true", help="set up completion")
    flags.add_argument("--hydra-help", action="store_true", help="show Hydra's own help")
    flags.add_argument("--version", action="store_true", help="show the version")
