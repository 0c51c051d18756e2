// One row in full: its run and command, its own notes, and its part of every table and plot.

function* allBlocks(blocks) {
  for (const block of blocks) {
    yield block;
    yield* allBlocks(block.blocks ?? block.options?.flatMap(([, inner]) => inner) ?? []);
  }
}

/** The row's own lines of a table, without the columns that only say which row it is. */
function ownTable(table, number) {
  const lines = table.lines.filter(([row]) => row === number);
  const kept = [...table.headings.keys()].filter(
    (index) =>
      table.headings[index].role !== "key" &&
      lines.some(([, cells]) => !isBlank(cellOf(cells[index]))),
  );
  if (!kept.length) return [];
  const own = {
    ...table,
    headings: kept.map((index) => table.headings[index]),
    lines: lines.map(([row, cells]) => [row, kept.map((index) => cells[index])]),
  };
  const links = table.old_rows.filter((_, line) => table.lines[line][0] === number).map(oldRowLink);
  return [el("h4", table.name), tableBlock(own, {opensRows: false}), ...links];
}

function oldRowLink(number) {
  const {name, run} = PAGE.details.rows[number];
  const link = el("button.link", {onclick: () => showRow(number)}, `${name}, from the run ${run}`);
  return el("p.note", "The old row: ", link);
}

function samplesPlot({samples, stride, impl}, number) {
  const text = (seconds) => {
    const [unit, size] = Object.entries(SCALES.time).find(([, at]) => seconds >= at) ?? ["s", 1];
    return `${Number((seconds / size).toPrecision(4))} ${unit.replace("u", "µ")}`;
  };
  const axis = (title, unit) => ({title, unit, log: false, labels: [], span: []});
  const points = samples.map((each, index) => [index * stride + 1, each, number, text(each), []]);
  return {
    title: `Samples in the order taken${stride > 1 ? `, one in ${stride}` : ""}`,
    x: axis("sample", ""),
    y: axis("time", "s"),
    form: "points",
    guides: [],
    series: [{name: impl, impl, points}],
  };
}

function showRow(number) {
  const {rows, columns, commands} = PAGE.details;
  const row = rows[number];
  const blocks = [...allBlocks(PAGE.sections.flatMap((section) => section.blocks))];
  const plots = blocks
    .flatMap((block) => block.plots ?? [])
    .filter((plot) => plot.rows.includes(number));
  const pairs = columns
    .map((name, index) => [name, row.values[index]])
    .filter(([, value]) => value);
  const command = commands[row.command];
  openDialog(
    "details",
    row.name,
    el("p.answer", row.outcome),
    row.notes.map((note) => el("p.note.unsure", note)),
    el("h4", `From the run ${row.run}`),
    command ? commandLine(command) : el("p.note", "A run of runner.bench can't be reproduced."),
    blocks.filter((block) => block.in_details).flatMap((table) => ownTable(table, number)),
    plotsBlock({plots: [...(row.samples.length > 1 ? [samplesPlot(row, number)] : []), ...plots]}),
    BLOCKS.fold({title: "Every column", blocks: [{type: "facts", pairs}]}),
  );
}
