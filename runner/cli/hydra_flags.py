"""Hydra's flags that show something instead of running."""

from __future__ import annotations

import argparse
from functools import reduce
from importlib import metadata
from typing import Any

import yaml
from hydra import __version__ as hydra_version
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf

from runner.config.catalog import Catalog
from runner.config.config_files import saved_text
from runner.config.errors import first_line, unknown
from runner.config.hydra_internals import Hydra, get_args_parser
from runner.runs.request import Request, expand
from runner.terminal import Terminal
from runner.workload import BadInput


def answer_hydra_flags(arguments: argparse.Namespace) -> bool:
    """Returns whether there was such a flag."""
    if arguments.version:
        print(f"runner {metadata.version('runner')}, Hydra {hydra_version}")
    elif arguments.cfg:
        _show_config(arguments)
    elif arguments.info or arguments.shell_completion or arguments.hydra_help:
        _ask_hydra(arguments)
    elif arguments.package or arguments.resolve:
        raise BadInput("--package and --resolve go with --cfg job.")
    else:
        return False
    return True


def _show_config(arguments: argparse.Namespace) -> None:
    request = expand(Request.of(arguments), Terminal())
    texts = [] if arguments.cfg == "hydra" else [saved_text(job.config) for job in request.jobs]
    if arguments.cfg != "job":
        texts.append(OmegaConf.to_yaml(OmegaConf.masked_copy(request.catalog.load([]), "hydra")))
    if arguments.package:
        names = arguments.package.split(".")
        texts = [yaml.safe_dump(reduce(_part, names, yaml.safe_load(text))) for text in texts]
    print("---\n".join(texts), end="")


def _part(tree: Any, name: str) -> Any:
    if not isinstance(tree, dict) or name not in tree:
        raise BadInput(unknown("package", name, tree if isinstance(tree, dict) else ()))
    return tree[name]


def _ask_hydra(arguments: argparse.Namespace) -> None:
    # Python 3.14 checks help texts as they are added, and refuses one of Hydra's.
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    hydra = Hydra.create_main_hydra2("runner", Catalog(arguments.config_dir).search_path)
    try:
        if arguments.shell_completion:
            hydra.shell_completion("config", arguments.overrides)
        elif arguments.info:
            hydra.show_info(arguments.info, "config", arguments.overrides)
        else:
            hydra.hydra_help("config", get_args_parser(), arguments)
    except (HydraException, ValueError, TypeError) as error:
        raise BadInput(first_line(error)) from None
    finally:
        GlobalHydra.instance().clear()
