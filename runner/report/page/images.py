"""The images that rows made."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.report import units
from runner.report.page.blocks import Gallery, Picture, Section
from runner.report.page.entries import Entry
from runner.report.selection import grouped
from runner.store import records
from runner.store.read import Unreadable, Warn, read_limited

_MOST_BYTES = 60 * 2**20
_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg"}
#: A failed check may save the picture that it held the row to.
_EXPECTED = "expected.png"
_RANDOM = "Random weights: the image is noise, and says little about a trained model."


def images_section(entries: Sequence[Entry], warn: Warn) -> Section | None:
    pictures: list[Picture] = []
    expected, room = {}, _MOST_BYTES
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
            caption = _caption(entry)
            if file.name.endswith(_EXPECTED):
                caption = f"what {entry.name} should be · {entry.run.name}"
                expected[entry.number] = len(pictures)
            pictures.append(Picture(entry.number, caption, warning, url))
    by_case = grouped(range(len(pictures)), lambda at: entries[pictures[at].row].contest)
    for places in by_case.values():
        places.sort(key=lambda at: not entries[pictures[at].row].is_baseline)
        for place in places:
            others = (expected.get(pictures[place].row, place), *places)
            pictures[place].against = next((each for each in others if each != place), None)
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
