"""The shapes command: the GEMMs of a Hugging Face model, as a file for `sizes`."""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict

import pandas as pd

from runner.cli.read_commands import write_output
from runner.config.sizes import parse_shapes
from runner.report.export import delimited
from runner.terminal import say
from runner.workload import BadInput


def shapes_command(arguments: argparse.Namespace) -> int:
    from runner.cli.model_products import products_of, skeleton

    counts = [count for count, *_ in parse_shapes(arguments.tokens.strip("[]"), ["M"])]
    model, rows = skeleton(arguments.model), []
    notes: dict[str, None] = {}
    for tokens in counts:
        products, own_notes = products_of(model, tokens)
        notes |= dict.fromkeys(own_notes)
        layers: dict[tuple[int, ...], Counter[str]] = defaultdict(Counter)
        for name, shape in products:
            layers[shape][name] += 1
        rows += [
            (" ".join(names), *shape, names.total(), tokens) for shape, names in layers.items()
        ]
    if not rows:
        raise BadInput(f"{arguments.model} has no linear layers.")
    for note in notes:
        say(f"Note: {note}")
    text = delimited(pd.DataFrame(rows, columns=["layer", "M", "N", "K", "count", "tokens"]))
    if arguments.output:
        write_output(arguments.output, text, (".csv",))
    else:
        print(text, end="")
    return 0
