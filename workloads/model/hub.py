"""Fetches a Hugging Face model's files, with a short message for each way in which that fails."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import errors, hf_hub_download
from tqdm import tqdm

from runner import BadInput, progress

_ONE_FILE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")


class Location(NamedTuple):
    #: A folder, or a name on the hub.
    name: str
    #: The commit. None for a folder.
    revision: str | None


def locate(model: str) -> Location:
    """`model` is a folder, `name` or `name@revision`."""
    if os.path.isabs(model) or os.path.isdir(model):
        if not Path(model, "config.json").is_file():
            raise BadInput(f"{model} is no folder with a config.json. Correct workload.model.")
        return Location(model, None)
    name, _, revision = model.partition("@")
    if not (config := _fetch(Location(name, revision or None), "config.json")):
        raise BadInput(f"{name} has no config.json, so it is no model of transformers.")
    return Location(name, config.parent.name)  # The hub's cache names a folder for its commit.


def has_weights(location: Location) -> bool:
    """A folder may hold nothing but a layout."""
    files = (Path(location.name, name) for name in (_ONE_FILE, _INDEX, *_PICKLES))
    return location.revision is not None or any(file.exists() for file in files)


def fetch_weights(location: Location) -> None:
    if _fetch(location, _ONE_FILE):
        return
    if not (index := _fetch(location, _INDEX)):
        raise BadInput(
            f"{location.name} has no safetensors weights, and a pickle could run code. "
            "Convert them, or use workload.weights=random."
        )
    for shard in sorted(set(json.loads(index.read_bytes())["weight_map"].values())):
        _fetch(location, shard)


def _fetch(location: Location, file: str) -> Path | None:
    """None if the model has no such file."""
    name = location.name
    if os.path.isdir(name):
        return path if (path := Path(name, file)).is_file() else None
    try:
        return Path(hf_hub_download(name, file, revision=location.revision, tqdm_class=_Progress))
    except errors.GatedRepoError:
        raise BadInput(
            f"{name} is gated. Accept its terms on huggingface.co and set HF_TOKEN, or name a "
            "folder with its config.json."
        ) from None
    except errors.RevisionNotFoundError:
        raise BadInput(f"{name} has no revision {location.revision}.") from None
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.LocalEntryNotFoundError as error:
        if file != "config.json" and _is_known_to_lack(location, file):
            return None
        if not isinstance(error.__cause__, errors.HfHubHTTPError):
            raise BadInput(
                f"Can't reach the hub for {name}, and its {file} is not in the cache. Check the "
                "network, or name a folder."
            ) from None
    except (errors.HfHubHTTPError, errors.HFValidationError):
        pass
    raise BadInput(
        f"There is no model or folder '{name}' that you may read. Check its spelling, or set "
        "HF_TOKEN if it is private. The presets are tiny and llama_8b."
    )


def _is_known_to_lack(location: Location, file: str) -> bool:
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

    return (
        try_to_load_from_cache(location.name, file, revision=location.revision) is _CACHED_NO_EXIST
    )


class _Progress(tqdm):
    """A worker's own output goes to the log, so this goes to the runner's progress instead."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("name", None)
        super().__init__(*args, **kwargs | {"disable": False, "mininterval": 2})

    def display(self, *_: Any, **__: Any) -> None:
        if (self.total or 0) > 2**24:
            progress(f"downloading {self.n / 2**20:,.0f} of {self.total / 2**20:,.0f} MiB")
