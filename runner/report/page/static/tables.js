// Tables, on Tabulator, which draws only the lines in view.

const LINE_HEIGHT = 29;
const HEAD_HEIGHT = 60;
const TALLEST = 470;
const LONGEST_NAME = 120;
const PADDING = 18;
const WRAPPING = ["prose", "code", "merged"];
/** The least width of the kinds that take what room there is. */
const STRETCHING = {prose: 150, code: 150, stack: 170, box: 170, merged: 120};
const collator = new Intl.Collator("en", {numeric: true});
const canvas = document.createElement("canvas").getContext("2d");

function cellOf(stored) {
  const [text, value = null, tone = "", shape = []] = Array.isArray(stored) ? stored : [stored];
  return {text, value, tone, shape};
}

const isBlank = (cell) => cell.text === "" || cell.text === "–";
const share = (part) => `${100 * part}%`;

/** A stretch of a bar, between two shares of its length. */
const stretch = (name, from, to) =>
  el(name, {style: `left: ${share(from)}; width: ${share(to - from)}`});

/** A C++ kernel's name can fill the screen, so most of it waits for a click. */
function longName({text}, line) {
  if (text.length <= LONGEST_NAME) return text;
  const name = el("span.clamped", text);
  const toggle = el("button.link", {onkeydown: (key) => key.stopPropagation()}, "Show whole name");
  toggle.onclick = (event) => {
    event.stopPropagation();
    toggle.textContent = name.classList.toggle("clamped") ? "Show whole name" : "Show less";
    line.normalizeHeight();
  };
  return [name, " ", toggle];
}

/** A size that wraps does so after an x, as half a number would read as another one. */
const breakableSizes = (text) =>
  text.split(/(?<=\dx)(?=\d)/).flatMap((piece, index) => [index > 0 && el("wbr"), piece]);

const CELLS = {
  impl: (cell) => [markOf(cell.text), cell.text],
  code: longName,
  merged: (cell, line) =>
    cell.parts.flatMap(([{kind}, part]) => [
      el(`span.part.${kind}.${part.tone}`, CELLS[kind]?.(part, line) ?? breakableSizes(part.text)),
      " ",
    ]),
  bar: ({text, value, shape}) => [stretch("i.fill", 0, Math.min(shape[0] ?? value / 100, 1)), text],
  stack({text, shape}) {
    const style = (part, index) => `width: ${share(part)}; background: ${PART_COLOURS[index]}`;
    const parts = shape.map((part, index) => part && el("i", {style: style(part, index)}));
    return [el("span.parts", parts), el("small", text)];
  },
  box({text, shape: [low, lower, middle, upper, high]}) {
    const marks = [stretch("i.whiskers", low, high), stretch("i.quartiles", lower, upper)];
    marks.push(el("i.middle", {style: `left: ${share(middle)}`}));
    return [el("span.scale", marks), el("small", text)];
  },
};

function drawCell(kind, cell, line) {
  const content = CELLS[kind] && !isBlank(cell) ? CELLS[kind](cell, line) : cell.text;
  return el(`div.cell.${kind}.${cell.tone}`, {title: cell.text}, content);
}

function neededWidth({title, kind, role, cells}) {
  canvas.font = "600 13px system-ui, sans-serif";
  const heading = canvas.measureText(title).width + 14;
  // Text beyond the edge gets more room, or its wrapping would make the lines in sight tall.
  if (kind in STRETCHING && (role || !WRAPPING.includes(kind))) return STRETCHING[kind];
  const most = cells.reduce((length, cell) => Math.max(length, cell.text.length), 0);
  const longest = new Set(cells.map((cell) => cell.text).filter((text) => text.length >= most - 2));
  // Digits are all as wide as a zero in the table.
  const widths = [...longest]
    .slice(0, 50)
    .map((text) => canvas.measureText(text.replace(/\d/g, 0)).width);
  const text = Math.max(0, ...widths) * 0.94 + (kind === "impl" ? 17 : 0);
  const least = kind === "bar" ? 1.6 * text + 30 : 46;
  return Math.ceil(Math.min(Math.max(text, heading, least), 420)) + PADDING;
}

function mergeColumns(columns) {
  const cells = columns[0].cells.map((_, line) => {
    const parts = columns
      .map((column) => [column, column.cells[line]])
      .filter(([, cell]) => !isBlank(cell));
    return {...cellOf(parts.map(([, cell]) => cell.text).join(" ")), parts};
  });
  const field = `row${columns.length}`;
  return {field, title: "row", kind: "merged", cells, width: STRETCHING.merged};
}

/** Where the leading values wouldn't be in sight, the names share one column. */
function fitColumns(columns, room) {
  const withRole = (role) => columns.filter((column) => column.role === role);
  const total = (some) => some.reduce((sum, column) => sum + column.width, 0);
  const [keys, leads] = [withRole("key"), withRole("lead")];
  if (total(keys) + total(leads) <= room || !keys.length) return columns;
  const tight = STRETCHING.merged + total(leads) > room;
  const names = leads.filter(({kind}) => tight && ["text", "code"].includes(kind));
  const values = leads.filter((column) => !names.includes(column));
  const shown = [mergeColumns([...keys, ...names]), ...values.map((column) => ({...column}))];
  // What fits is widened to fill the room, so that no value is cut by the edge.
  const inSight = shown.filter((_, index) => total(shown.slice(0, index + 1)) <= room);
  const stretching = inSight.filter((column) => column.kind in STRETCHING);
  const spare = Math.floor((room - total(inSight)) / stretching.length);
  for (const column of stretching) column.width += Math.min(spare, 260);
  return [...shown, ...withRole("")];
}

function compareCells(a, b, direction) {
  // What has no value comes last, whichever way the rest is sorted.
  const last = direction === "asc" ? 1 : -1;
  const missing = isBlank(a) - isBlank(b) || (a.value === null) - (b.value === null);
  if (missing) return last * missing;
  return a.value - b.value || (a.text === b.text ? 0 : collator.compare(a.text, b.text));
}

/** One that isn't understood hides nothing. */
function readFilter(query, column) {
  try {
    return {test: parseFilter(query, column)};
  } catch ({message}) {
    return {test: () => true, trouble: `The filter of ${column.title} is ignored. ${message}`};
  }
}

function definitionOf(column, filters) {
  const {field, title, kind, width} = column;
  let query, test;
  return {
    field,
    title: field,
    titleFormatter: () => el("button", {title: "Sort"}, title),
    minWidth: width,
    ...(kind in STRETCHING ? {widthGrow: WRAPPING.includes(kind) ? 3 : 2} : {width}),
    cssClass: `${kind}-column`,
    variableHeight: WRAPPING.includes(kind),
    formatter: (cell) => drawCell(kind, cell.getValue(), cell.getRow()),
    sorter: (a, b, rowA, rowB, column, direction) => compareCells(a, b, direction),
    headerSortTristate: true,
    ...(filters && {
      headerFilter: "input",
      headerFilterPlaceholder: isNumeric(column) ? "< or >" : "filter",
      headerFilterParams: {elementAttributes: {"aria-label": `Filter by ${title}`}},
      headerFilterFunc: (typed, cell) => {
        if (typed !== query) [query, test] = [typed, readFilter(typed, column).test];
        return test(cell);
      },
    }),
  };
}

function tableBlock({name, headings, lines, parts}, {opensRows = true} = {}) {
  const filters = lines.length > 3;
  const [grid, tally] = [el("div"), el("span", {role: "status"})];
  const troubles = el("span.bad", {role: "alert"});
  const clear = el("button.link", {hidden: true}, "Clear filters");
  clear.onclick = () => table.clearHeaderFilter();
  const holder = el(`div.grid.${opensRows ? "opens" : ""}`, grid);
  const tall = headings.some(({kind}) => ["stack", "box"].includes(kind)) ? 1.4 : 1;
  const height = HEAD_HEIGHT / (filters ? 1 : 2) + lines.length * LINE_HEIGHT * tall;
  holder.style.minHeight = `${Math.min(height, TALLEST)}px`;
  let [table, columns, shown] = [null, [], []];
  const fit = () => fitColumns(columns, holder.clientWidth - 18);

  function build() {
    const initialSort = table?.getSorters().map(({field, dir}) => ({column: field, dir})) ?? [];
    const initialHeaderFilter = table?.getHeaderFilters() ?? [];
    const fitted = fit();
    // A column that the reader sorts or filters by stays, even where the new layout has none.
    const stays = ({field}) =>
      !fitted.some((column) => column.field === field) &&
      [...initialSort, ...initialHeaderFilter].some((use) => (use.column ?? use.field) === field);
    shown = [...fitted, ...shown.filter(stays)];
    const cellsOf = (id) => Object.fromEntries(shown.map(({field, cells}) => [field, cells[id]]));
    const data = lines.map(([row], id) => ({id, row, ...cellsOf(id)}));
    table?.destroy();
    table = new Tabulator(grid, {
      data,
      columns: shown.map((column) => definitionOf(column, filters)),
      initialSort,
      initialHeaderFilter: initialHeaderFilter.map(({field, value}) => ({field, value})),
      layout: "fitColumns",
      // Without a fixed height, a long table would be drawn whole before it is cut.
      ...(lines.length > 40 ? {height: TALLEST} : {maxHeight: TALLEST, renderVertical: "basic"}),
      headerFilterLiveFilterDelay: 150,
      placeholder: "No row matches these filters.",
      rowFormatter: (row) => opensRows && makeOpener(row.getElement(), row.getData().row),
    });
    table.on("dataFiltered", (_, rows) => {
      const all = lines.length.toLocaleString("en");
      const typed = table.getHeaderFilters();
      const read = ({field, value}) => readFilter(value, shown.find((one) => one.field === field));
      troubles.textContent = typed.map((filter) => read(filter).trouble ?? "").join(" ").trim();
      clear.hidden = !typed.length;
      const left = rows.length < lines.length ? `${rows.length.toLocaleString("en")} of ` : "";
      tally.textContent = `${left}${all} lines`;
    });
    return new Promise((done) => table.on("tableBuilt", done));
  }

  whenSeen(holder, async () => {
    columns = headings.map((heading, index) => {
      const column = {...heading, cells: lines.map(([, cells]) => cellOf(cells[index]))};
      return {...column, field: `c${index}`, width: neededWidth(column)};
    });
    await build();
    holder.style.minHeight = "";
    const layout = () => fit().map(({width}) => width).join();
    let current = layout();
    onNewWidth(holder, () => current !== (current = layout()) && build());
  });
  const stacked = headings.findIndex(({kind}) => kind === "stack");
  const legend = parts.map(
    (part, index) =>
      lines.some(([, cells]) => cellOf(cells[stacked] ?? "").shape[index]) &&
      el("span", el("i.swatch", {style: `background: ${PART_COLOURS[index]}`}), part),
  );
  const foot = filters && el("div.note.tally", tally, clear, troubles);
  return el("div.table", {role: "group", ariaLabel: name}, el("div.legend", legend), holder, foot);
}

function makeOpener(node, row) {
  node.tabIndex = 0;
  node.onclick = () => getSelection().isCollapsed && showRow(row);
  node.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    showRow(row);
  };
}
