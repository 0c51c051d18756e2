"""The TensorRT package in use: finding it, its log, and its plugins."""

from __future__ import annotations

import ctypes
import functools
import importlib
import logging
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from runner import Skip
from runner.importing import import_as

from .rules import EngineError

#: In order of preference. The lean runtime has no builder and loads the fewest engines.
PACKAGES = ("tensorrt", "tensorrt_rtx", "tensorrt_lean")
_SHARED_LIBRARY = re.compile(r"\.(so(\.\d+)*|dll)$")

log = logging.getLogger("tensorrt")


class Library:
    """One TensorRT package. It keeps the first logger that it is given, so there is one of each."""

    def __init__(self, name: str, module: Any) -> None:
        self.name, self.trt = name, module
        #: The package and its version, as rows show it.
        self.title = f"{name} {module.__version__}"
        self._errors: list[str] = []
        self._plugins: dict[str, Any] = {}
        self.logger = _make_logger(module, self._errors)
        if hasattr(module, "init_libnvinfer_plugins"):
            module.init_libnvinfer_plugins(self.logger, "")

    @property
    def can_build(self) -> bool:
        return hasattr(self.trt, "Builder")

    def call(self, action: str, function: Callable[..., Any], *args: Any) -> Any:
        """Call TensorRT, which fails with None, False or an exception and logs the cause."""
        self._errors.clear()
        try:
            result = function(*args)
        except (RuntimeError, TypeError, ValueError) as error:
            raise self.failure(action, str(error)) from None
        if result is None or result is False:
            raise self.failure(action)
        return result

    def failure(self, action: str, otherwise: str = "it gave no reason") -> EngineError:
        """The error for a call that just failed, in TensorRT's words. The first are the cause."""
        words = "; ".join(list(dict.fromkeys(self._errors))[:2]) or otherwise
        self._errors.clear()
        return EngineError(f"{self.title} can't {action}: {' '.join(words.split())}")

    def load_plugins(self, plugins: Sequence[str]) -> list[str]:
        """Load each plugin once, and return the failures: an engine may not need those."""
        failures = []
        for plugin in plugins:
            if plugin not in self._plugins:
                try:
                    self._plugins[plugin] = self._load_plugin(plugin)
                except Exception as error:
                    failures.append(f"plugin {plugin} did not load: {error}")
                    log.warning(failures[-1], exc_info=True)
        return failures

    def _load_plugin(self, plugin: str) -> Any:
        path = Path(plugin)
        if path.suffix == ".py":
            return import_as(f"tensorrt_plugin_{path.stem}", path)
        if not _SHARED_LIBRARY.search(plugin):
            # The runner puts the config's folder before a name that could be a file's.
            if path.is_absolute() and str(path.parent) not in sys.path:
                sys.path.append(str(path.parent))
            return importlib.import_module(path.name)
        # Older plugins register themselves on loading; newer ones wait to be asked.
        registry = self.trt.get_plugin_registry()
        count = len(registry.all_creators)
        handle = ctypes.CDLL(plugin, mode=ctypes.RTLD_GLOBAL)
        offers = hasattr(handle, "getCreators") or hasattr(handle, "getPluginCreators")
        if offers and len(registry.all_creators) == count:
            self.call("register it", registry.load_library, plugin)
        return handle


@functools.cache
def find_library(choice: str) -> Library:
    """The package that `workload.runtime` names, or for `auto` the first that is installed."""
    for name in PACKAGES if choice == "auto" else (choice,):
        try:
            module = importlib.import_module(name)
        except (ImportError, OSError) as error:
            if isinstance(error, ModuleNotFoundError) and error.name == name:
                continue
            raise EngineError(f"{name} is installed but does not import: {error}") from None
        if not hasattr(module, "Runtime"):  # a folder of that name on the path
            continue
        if not hasattr(module.ICudaEngine, "get_device_memory_size_for_profile_v2"):
            raise Skip(f"{name} {module.__version__} is too old: install 10.1 or newer")
        return Library(name, module)
    package = "tensorrt" if choice == "auto" else choice
    raise Skip(f"{package} is not installed (pip install {package.replace('_', '-')})")


def _make_logger(trt: Any, errors: list[str]) -> Any:
    severities = trt.ILogger.Severity
    levels = {
        severities.INTERNAL_ERROR: logging.ERROR,
        severities.ERROR: logging.ERROR,
        severities.WARNING: logging.WARNING,
        severities.INFO: logging.INFO,
    }

    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            level = levels.get(severity, logging.DEBUG)
            if level == logging.ERROR:
                errors.append(message)
            log.log(level, message)

    return Logger()
