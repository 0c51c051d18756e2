"""Turns what older releases saved into today's records. Nothing else knows of older formats.

Each function takes plain data as it was read. A stored row keeps its status and its figures.
"""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import yaml

from runner import secrets
from runner.store.columns import NAMES
from runner.store.records import Plan, Row

FORMAT = 2

Record = dict[str, Any]

_SUITES_REFERENCES = {"kernelbench": "model", "definition": "reference"}
#: Values that were resolved from `${oc.env:...}` have lost their variable's name.
#: By cold method, how much slower than today's it can make a call look.
COLD_METHOD_BIAS = {"written-flush": 1.35}
#: With one of these, format 1 called a row `ok` that would now be `wrong` or `unproven`.
DOUBTING_FLAGS = ("proves-nothing", "large-values", "near-miss", "imprecise")


class JobMigration:
    """Of one job directory, some of whose files may be older than others, as after `resume`."""

    def __init__(self, read_config: Callable[[], str]) -> None:
        self._read_config, self._is_old = read_config, False

    @cached_property
    def _config(self) -> Record:
        try:
            text = self._read_config()
            # The runner wrote no aliases, and someone else's could expand without end.
            has_aliases = re.search(r"(?:[:-] |[\[,] ?)\*\w", text)
            loaded = None if has_aliases else yaml.load(text, yaml.CSafeLoader)
        except (yaml.YAMLError, ValueError, RecursionError):
            loaded = None
        return loaded if isinstance(loaded, dict) else {}

    @cached_property
    def _secrets(self) -> dict[str, str]:
        env = self._config.get("env")
        variables = {str(k): str(v) for k, v in env.items()} if isinstance(env, dict) else {}
        found = secrets.secrets_in(variables)
        typed = secrets.typed_in(self._config).items()
        found |= {name: value for name, value in typed if value not in found.values()}
        # The reader's own credentials count too, where the config has them under any name.
        text = self._read_config()
        own = {n: value for n, value in secrets.secrets_in(os.environ).items() if value in text}
        return {name: value for name, value in own.items() if len(value) > 11} | found

    def _hidden(self, value: Any) -> Any:
        return secrets.map_texts(lambda text: secrets.hidden(text, self._secrets), value)

    def config_text(self) -> str:
        """For showing. Format 1 saved credentials as they were."""
        if self._config.get("format") != 1:
            return self._read_config()
        config, env = self._hidden(self._config), self._config.get("env")
        for name, value in env.items() if isinstance(env, dict) else ():
            if secrets.is_secret(str(name), str(value)):
                config["env"][name] = secrets.reference(name)
        if config == self._config:
            return self._read_config()
        return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)

    def plan(self, record: Record) -> Record:
        if record["format"] == FORMAT:
            return record
        self._is_old, workload = True, self._config.get("workload")
        workload = workload if isinstance(workload, dict) else {}
        cases = [self._case(case) for case in record.get("cases", [])]
        methods, swept = record.get("methods", {}), self._hidden(record.get("swept", {}))
        for key, value in swept.items():
            if key.startswith("env.") and secrets.is_secret(key[4:], str(value)):
                swept[key] = secrets.reference(key[4:])
        timers = [
            ([*names, impl, params], methods[" ".join(names)][0])
            for case in cases
            if " ".join(names := (case["precision"], case["size"], case["case"])) in methods
            for impl in case["impls"]
            for params in case["params"].get(impl, [""])
        ]
        return record | {
            "cases": cases,
            "swept": swept,
            "label": self._hidden(record.get("label", "")),
            "axes": list(map(str, workload.get("axes") or [])),
            "in_process": workload.get("_target_") == "runner.bench",
            "timers": timers,
        }

    def _case(self, case: Record) -> Record:
        """Format 1 named a row by its implementation, with the JSON of its params behind."""
        rows = [_split(name) for name in case["impls"]]
        params: dict[str, list[str]] = {}
        for impl, own in (row for row in rows if row[1]):
            params.setdefault(impl, []).append(self._hidden(own))
        return case | {"impls": list(dict.fromkeys(impl for impl, _ in rows)), "params": params}

    def row(self, record: Record) -> Record:
        if record["format"] == FORMAT:
            return record
        self._is_old = True
        texts = ("params", "reason", "flags", "metrics")
        row = record | {name: self._hidden(record[name]) for name in texts if name in record}
        row["baseline"] = _split(row.get("baseline", ""))[0]
        row["killed"] = bool(re.match("The worker died of SIG(KILL|TERM)", row.get("reason", "")))
        if row.get("cache") == "cold" and not row.get("cold_method"):
            row["cold_method"] = "written-flush"
        row["metrics"] = {
            f"workload_{name}" if name in NAMES else name: value
            for name, value in row.get("metrics", {}).items()
        }
        return row

    def job(self, plan: Plan, rows: list[Row]) -> tuple[Plan, list[Row]]:
        """With what only all rows together can say."""
        if not (self._is_old and rows):
            return plan, rows
        timed = next((row for row in rows if row.timer), None)
        plan = replace(
            plan,
            asked=plan.asked or (_asked(timed) if timed else ""),
            scored_against=plan.scored_against or _SUITES_REFERENCES.get(rows[0].workload, ""),
        )
        return plan, _set_aside_other_methods(rows)


def config(document: Any) -> None:
    """Upgrade a saved config.yaml in place."""
    workload = document.get("workload")
    if str(document.get("format")) != "1" or not isinstance(workload, dict):
        return
    target = workload.get("_target_")
    if target == "workloads.nvfp4_pack.Nvfp4Pack" and (threads := workload.pop("threads", None)):
        _put(
            workload,
            "params",
            "threads",
            {**workload.get("params", {}), "ours": {"threads": threads}},
        )
    if target == "workloads.diffusion.Diffusion" and (rows := workload.pop("rows", None)):
        only = workload.get("only") or [*rows, *workload.get("impls", {})]
        _put(workload, "only", "rows", only)


def start_of(environment: Mapping[str, Any], seconds: float) -> float:
    """A job's start as a Unix time. `seconds` is that of `created`, which is all that some have."""
    exact = environment.get("created_s")
    return exact if isinstance(exact, float) and abs(exact - seconds) < 2 else seconds


def _put(section: Any, key: str, old_key: str, value: Any) -> None:
    section[key], section.lines[key] = value, section.lines[old_key]


def _split(name: str) -> tuple[str, str]:
    match = re.fullmatch(r'(.*?)(\{".*\})', name, re.DOTALL)
    return (match[1], match[2]) if match else (name, "")


def _set_aside_other_methods(rows: list[Row]) -> list[Row]:
    """Format 1 could time a row's repeats in different ways, whose samples don't mix."""
    methods: dict[object, Counter[tuple[str, str, str]]] = defaultdict(Counter)
    timed = [row for row in rows if row.status.has_time]
    for row in timed:
        methods[row.key._replace(repeat=0)][row.method] += 1
    for row in timed:
        if len(own := methods[row.key._replace(repeat=0)]) > 1:
            ((usual, count),) = own.most_common(1)
            row.flags.append(f"mixed-methods: only the {count} timed as {' '.join(usual)} count")
            row.counts = row.method == usual
    return rows


def _asked(row: Row) -> str:
    """The timer, cache and regime that a row hints at."""
    usual = row.timer == ("wall" if row.device == "cpu" else "kernel")
    is_auto = usual or row.regime == "sustained" or any("-timer:" in flag for flag in row.flags)
    cache = "cold" if any(flag.startswith("warm:") for flag in row.flags) else row.cache
    return f"{'auto' if is_auto else row.timer} {cache} {row.regime}"
