"""Which configs Triton's autotuners chose for a call."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any
from unittest.mock import patch


def autotuned(call: Callable[[], object]) -> str:
    """Runs the call once more, if any code in this process may use an autotuner."""
    if not (module := sys.modules.get("triton.runtime.autotuner")):
        return ""
    run, chosen = module.Autotuner.run, dict[str, None]()

    def noted(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        launched = run(tuner, *args, **kwargs)
        values = " ".join(f"{k}={v}" for k, v in tuner.best_config.all_kwargs().items())
        chosen[f"{tuner.base_fn.__name__}: {values}"] = None
        return launched

    with patch.object(module.Autotuner, "run", noted):
        call()
    return "; ".join(chosen)
