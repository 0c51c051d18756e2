"""Makes a config's own checkout the source of the packages that it holds.

An editable install points at one checkout, and would serve its code to the configs of all others.
"""

from __future__ import annotations

import importlib.metadata
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from runner.execute.provenance.headers import INSTALLED
from runner.files import repository_of

_USUAL_FOLDERS = ("", "src", "python", "lib")


@cache
def prefer_checkout(folder: str) -> None:
    if folder and Path(folder).is_dir():
        sys.meta_path.insert(0, _CheckoutFinder(Path(folder).resolve()))


class _CheckoutFinder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path is not None or name in sys.stdlib_module_names:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _CheckoutFinder))
        usual = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        for folder in self._folders(name, usual):
            own = PathFinder.find_spec(name, [str(folder)])
            # A folder without __init__.py is a package only if the other checkout's is one too.
            if own and (own.origin or (usual and not usual.origin)):
                if not own.origin:  # Or Python would look for its parts on the whole path again.
                    own.submodule_search_locations = [str(folder / name)]
                return own
        return usual

    def _folders(self, name: str, usual: ModuleSpec | None) -> Iterator[Path]:
        """Where this checkout may have the module. None if the usual one is to be taken."""
        places = [*(usual.submodule_search_locations or [usual.origin or ""])] if usual else []
        if places and places[0]:
            place = Path(places[0]).resolve()
            other = repository_of(place)
            if INSTALLED.search(str(place)):
                if not _was_built_from_a_folder(name, place.parent):
                    return
            elif other == self.root or (not other and place.is_relative_to(self.root)):
                return
            elif other:
                yield self.root / place.parent.relative_to(other)
        yield from (self.root / folder for folder in _USUAL_FOLDERS if usual or folder)


def _was_built_from_a_folder(name: str, site: Path) -> bool:
    """As by `pip install .`, which copies whichever checkout that was run in."""
    for record in site.glob("*.dist-info/direct_url.json"):
        files = importlib.metadata.PathDistribution(record.parent).files or ()
        if '"dir_info"' in record.read_text() and any(Path(f.parts[0]).stem == name for f in files):
            return True
    return False
