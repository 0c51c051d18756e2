"""The images that rows made."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.report import units
from runner.report.page.blocks import Gallery, Picture, Section
from runner.report.page.entries import Entry
from runner.store import records
from runner.store.read import Unreadable, Warn, read_limited

_MOST_BYTES = 60 * 2**20
_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg"}
_RANDOM = "Random weights: the image is noise, and says little about a trained model."


def images_section(entries: Sequence[Entry], warn: Warn) -> Section | None:
    pictures, room = [], _MOST_BYTES
    for entry in entries:
        for file in _files(entry, warn):
            try:
                content = read_limited(file, room)
            except Unreadable:
                warn(f"{file} was left out: it can't be read, or the report would be too large.")
                continue
            room -= len(content)
            url = f"data:{_TYPES[file.suffix]};base64,{base64.b64encode(content).decode()}"
            warning = _RANDOM if entry.row.metrics.get("weights") == "random" else ""
            pictures.append(Picture(entry.number, _caption(entry), warning, url))
    return Section("images", "Images", "Images", [], [Gallery(pictures)]) if pictures else None


def _caption(entry: Entry) -> str:
    outcome = units.seconds(entry.median_s) if entry.is_ranked else entry.status
    psnr = entry.figure("psnr_db")
    quality = [f"PSNR {units.cell('psnr_db', psnr)}"] if psnr else []
    return " · ".join([entry.name, entry.run.name, outcome, *quality])


def _files(entry: Entry, warn: Warn) -> Iterator[Path]:
    job = entry.job.path
    for file in (job / name for name in entry.row.artifacts):
        if file.suffix not in _TYPES:
            continue
        # A run from someone else must not pull this user's own files into a page that is shared.
        if file.is_file() and file.resolve().parent == job.resolve() / records.ARTIFACTS:
            yield file
        else:
            warn(f"{file} is missing or outside the job's artifacts, and was left out.")
