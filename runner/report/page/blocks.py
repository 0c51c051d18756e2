"""What a page is made of. Every string here is plain text, and the browser treats it as such."""

from __future__ import annotations

from typing import Literal, NamedTuple

from msgspec import Struct

Tone = Literal["", "good", "bad", "unsure", "quiet"]


class Block(Struct, tag_field="type", tag=str.lower):
    """`static/blocks.js` has a function for each kind."""


class Text(Block):
    text: str
    style: Literal["heading", "subheading", "answer", "note", "code", "command"] = "note"
    tone: Tone = ""
    #: What the text is about. It comes first, in bold.
    subject: str = ""


class Facts(Block):
    pairs: list[tuple[str, str]]


class Fold(Block):
    """Closed until the reader asks."""

    title: str
    blocks: list[Block]
    hint: str = ""


class Choice(Block):
    """Shows one option at a time."""

    label: str
    options: list[tuple[str, list[Block]]]


class Cell(NamedTuple):
    text: str
    #: What sorting and filters such as `>1` go by.
    value: float | None = None
    tone: Tone = ""
    #: What a column that draws needs: see `Heading.kind`.
    shape: tuple[float, ...] = ()


class Heading(Struct):
    title: str
    #: A `bar` shows its shape or its percent, and a `stack` those of the table's `parts`. A `box`
    #: has five places from 0 to 1: the whiskers' ends, the box's, and its middle.
    kind: Literal["text", "run", "impl", "number", "prose", "code", "bar", "stack", "box"]
    #: Where room is short, the keys share one column, so that the leads stay in sight.
    role: Literal["key", "lead", ""]


class Table(Block):
    name: str
    headings: list[Heading]
    #: The number of the row that a line leads to, and its cells.
    lines: list[tuple[int, list[Cell | str]]]
    parts: list[str]
    #: Whether a row's own lines are repeated in its details.
    in_details: bool
    #: For each line, the number of the row that it is compared with.
    old_rows: list[int] = []


class Axis(Struct):
    title: str = ""
    unit: str = ""
    log: bool = False
    #: The names of the places 0, 1, ..., on an axis that is no scale.
    labels: list[str] = []
    #: Values to keep in range, so that plots side by side can share a scale.
    span: list[float] = []


class Point(NamedTuple):
    x: float
    y: float
    #: The number of the row that it leads to.
    row: int
    #: The value as a reader wants it.
    text: str
    interval: tuple[float, ...] = ()
    is_loss: bool = False


class Series(Struct):
    name: str
    #: Chooses the colour and marker. Empty for what belongs to no one implementation.
    impl: str
    points: list[Point]
    #: A line never passes a labelled place at which the series has no point.
    joined: bool = False


class Guide(Struct):
    """A line to read the points against. Without `x` it is level, and spans the plot."""

    name: str
    y: list[float]
    x: list[float] = []
    dotted: bool = False


class Plot(Struct):
    title: str
    x: Axis
    y: Axis
    series: list[Series]
    guides: list[Guide] = []
    #: A `ranking` lists few places downwards, which leaves room for long names.
    form: Literal["ranking", "points", "labelled", "trace"] = "points"
    #: Values below this are shaded as losses.
    loss_below: float | None = None
    #: The rows whose details repeat this plot.
    rows: list[int] = []


class Plots(Block):
    plots: list[Plot]


class Picture(Struct):
    row: int
    caption: str
    warning: str
    url: str
    #: The place in the gallery of the picture that it should look like.
    against: int | None = None


class Gallery(Block):
    pictures: list[Picture]


class Section(Struct):
    anchor: str
    #: In the menu.
    short: str
    title: str
    #: For the top of the page.
    answers: list[Text]
    blocks: list[Block]
