// Plots, on Plotly. Titles, legends and hovers are our own elements, so that they can wrap.

const PLOTS_AT_FIRST = 6;
const LONGEST_LABEL = 22;
const GRID = "#e8eaed";
const LOSS = "#c11626";

/** Plotly reads its labels as HTML. */
const escaped = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

/** Breaks after a space or the x of a size, where there is one. */
function labelLines(label, longest) {
  const lines = label.match(
    new RegExp(`.{1,${longest}}$|.{1,${longest}}[ x]|.{1,${longest}}`, "gu"),
  ) ?? [""];
  return lines.length > 3 ? [...lines.slice(0, 2), `…${lines.at(-1)}`] : lines;
}

/** Along the bottom, labels are wrapped and thinned, since slanted ones would eat the plot. */
function placesAxis({title, labels}, downwards, width) {
  const wrapped = labels.map((label) =>
    labelLines(label, downwards ? LONGEST_LABEL : LONGEST_LABEL / 2),
  );
  const widest = wrapped.flat().reduce((length, line) => Math.max(length, line.length), 0);
  const every = downwards
    ? 1
    : Math.ceil((labels.length * (7 * widest + 10)) / Math.max(width - 70, 100));
  const places = [...labels.keys()].filter(
    (place) => place % every === Math.floor((every - 1) / 2),
  );
  const range = [-0.5, labels.length - 0.5];
  return {
    title: {text: escaped(title), font: {size: 12}, standoff: 6},
    tickvals: places,
    ticktext: places.map((place) => wrapped[place].map(escaped).join("<br>")),
    tickangle: 0,
    ticklabeloverflow: "allow",
    range: downwards ? range.reverse() : range,
    showgrid: !downwards,
    fixedrange: downwards,
  };
}

/** The range is always given, as Plotly's own runs away on a narrow logarithmic axis. */
function scaleAxis({title, unit, log, span}, values, spare = 0) {
  const all = [...values, ...span]
    .map((value) => (log ? Math.log10(value) : value))
    .filter(Number.isFinite);
  const [least, most] = [Math.min, Math.max].map((pick) => all.reduce((a, b) => pick(a, b)));
  // With less, neighbouring ticks would read the same.
  const extent = Math.max(most - least, log ? 0.3 : Math.abs(most) / 20) || 1;
  const low = least - (extent - (most - least)) / 2;
  const high = low + extent;
  const bottom = !log && low >= 0 ? Math.max(low - extent / 12, 0) : low - extent / 12;
  const prefixed = unit === "s" || (log && high > 4);
  return {
    title: {text: escaped(title), font: {size: 12}, standoff: 6},
    type: log ? "log" : "linear",
    range: [bottom, high + extent * (1 / 12 + spare)],
    tickformat: prefixed ? ".3~s" : ".4~r",
    ticksuffix: unit,
    tickangle: 0,
    ...(log ? {dtick: extent < 1.5 ? "D2" : Math.ceil(extent / 4)} : {nticks: 5}),
  };
}

const isLoss = (point) => point?.[5];

function traceOf({impl, points, joined}, order, plot) {
  const downwards = plot.form === "ranking";
  const offset = downwards ? (order + 0.85) / (plot.series.length + 0.3) - 0.5 : 0;
  // Rivals often have one value, and a smaller marker leaves the one below it in sight.
  const size = joined ? 7 : downwards || plot.series.length === 1 ? 9 : Math.max(12 - 3 * order, 7);
  const drawn = points.flatMap((point, index) => {
    const skips = joined && plot.x.labels.length && index && point[0] - points[index - 1][0] > 1;
    return skips ? [null, point] : [point];
  });
  const each = (read) => drawn.map((point) => point && read(point));
  const [places, values] = [each(([x]) => x + offset), each(([, y]) => y)];
  const {color, symbol} = styleOf(impl);
  const few = points.length <= 40;
  const hasText = downwards || plot.form === "labelled";
  const bars = {
    array: each(([, y, , , ends]) => (ends.length ? ends[1] - y : null)),
    arrayminus: each(([, y, , , ends]) => (ends.length ? y - ends[0] : null)),
    visible: few,
    color,
    thickness: 1,
    width: 0,
  };
  return {
    ...(downwards ? {x: values, y: places, error_x: bars} : {x: places, y: values, error_y: bars}),
    mode: [plot.form === "trace" && !few ? "" : "markers", joined && "lines", hasText && "text"]
      .filter(Boolean)
      .join("+"),
    text: each(([, , , text]) => ` ${escaped(text.replace(/ (±.*|TFLOPS|TOPS|GB\/s)$/, ""))}`),
    textposition: "top right",
    textfont: {size: 11, color: "#3d444d"},
    marker: {
      color,
      symbol,
      opacity: 1,
      size: drawn.map((point) => (few ? size : 4) + (isLoss(point) ? 3 : 0)),
      line: {color: LOSS, width: drawn.map((point) => (isLoss(point) ? 2 : 0))},
    },
    line: {color, width: 1.5},
    customdata: drawn,
    hoverinfo: "none",
    cliponaxis: false,
  };
}

function shapesOf(plot, valueAxis) {
  const downwards = plot.form === "ranking";
  const across = (from, to) =>
    downwards
      ? {x0: from, x1: to, yref: "paper", y0: 0, y1: 1}
      : {y0: from, y1: to, xref: "paper", x0: 0, x1: 1};
  const line = {type: "line", line: {color: "#59636e", width: 1.5}, layer: "above"};
  const band = (fillcolor) => ({type: "rect", fillcolor, line: {width: 0}, layer: "below"});
  const shapes = plot.guides.flatMap(({x, y, dotted}) => {
    const guide = {...line, line: {...line.line, dash: dotted ? "dot" : "solid"}};
    if (!x.length) return {...guide, ...across(y[0], y[0])};
    return x.slice(1).map((x1, at) => ({...guide, x0: x[at], y0: y[at], x1, y1: y[at + 1]}));
  });
  const bottom = plot.y.log ? 10 ** valueAxis.range[0] : valueAxis.range[0];
  if (plot.loss_below)
    shapes.unshift({...band("rgba(207,34,46,.07)"), ...across(bottom, plot.loss_below)});
  const rule = {...line, layer: "below", line: {color: GRID, width: 1}, xref: "paper"};
  for (let place = 0.5; downwards && place < plot.x.labels.length - 1; place++) {
    shapes.push({...rule, x0: 0, x1: 1, y0: place, y1: place});
  }
  return shapes;
}

function heightOf({form, x, series}) {
  if (form !== "ranking") return x.labels.length ? 270 : 230;
  const lines = Math.max(...x.labels.map((label) => labelLines(label, LONGEST_LABEL).length));
  return 56 + x.labels.length * Math.max(12 + 20 * series.length, 6 + 15 * lines);
}

async function drawPlot(canvas, plot, tip) {
  const downwards = plot.form === "ranking";
  const points = plot.series.flatMap((series) => series.points);
  const along = (index, key) => [
    ...points.map((point) => point[index]),
    ...plot.guides.flatMap((guide) => guide[key]),
  ];
  const common = {gridcolor: GRID, zeroline: false, automargin: true};
  const places = {
    ...common,
    ...(plot.x.labels.length
      ? placesAxis(plot.x, downwards, canvas.clientWidth)
      : scaleAxis(plot.x, along(0, "x"), plot.form === "labelled" ? 0.2 : 0)),
  };
  const values = {...common, ...scaleAxis(plot.y, along(1, "y"), downwards ? 0.3 : 0)};
  const layout = {
    xaxis: downwards ? values : places,
    yaxis: downwards ? places : values,
    shapes: shapesOf(plot, values),
    height: heightOf(plot),
    margin: {l: 10, r: 14, t: 6, b: 42, pad: 4},
    font: {family: "system-ui, sans-serif", size: 11.5, color: "#3d444d"},
    showlegend: false,
    hovermode: "closest",
    // On a touch screen, a drag must scroll the page.
    dragmode: matchMedia("(pointer: fine)").matches && "zoom",
  };
  const traces = plot.series.map((series, order) => traceOf(series, order, plot));
  const config = {displayModeBar: false, doubleClick: "reset", showTips: false};
  await Plotly.newPlot(canvas, traces, layout, config);
  canvas.on("plotly_hover", ({points: [point], event}) => showTip(tip, plot, point, event));
  canvas.on("plotly_unhover", () => (tip.hidden = true));
  const open = ({points: [point]}) => canvas.closest("dialog") || showRow(point.customdata[2]);
  canvas.on("plotly_click", open);
  onNewWidth(canvas, () => canvas.data && Plotly.relayout(canvas, {width: canvas.clientWidth}));
}

function showTip(tip, plot, {customdata: [, , row, text], curveNumber}, {clientX, clientY}) {
  const [{name, run}, series] = [PAGE.details.rows[row], plot.series[curveNumber]];
  const title = el("div", markOf(series.impl), series.impl ? name : series.name);
  tip.replaceChildren(title, el("b", text), el("div.note", `run ${run}`));
  tip.hidden = false;
  tip.style.left = `${Math.max(4, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

function plotFigure(plot) {
  const tip = el("div.tip", {hidden: true, role: "tooltip"});
  const canvas = el("div.plot", {style: `height: ${heightOf(plot)}px`});
  const legend = [
    ...plot.series.map(({name, impl}) => el("span", markOf(impl), name)),
    ...plot.guides.map(({name, dotted}) =>
      el("span", el(dotted ? "i.rule.dotted" : "i.rule"), name),
    ),
    plot.series.some(({points}) => points.some(isLoss)) &&
      el("span", el("i.swatch.loss"), "loses to a rival"),
  ];
  whenSeen(canvas, () => drawPlot(canvas, plot, tip));
  return el("figure", el("figcaption", plot.title), el("div.legend", legend), canvas, tip);
}

function plotsBlock({plots}) {
  const grid = el("div.plots");
  const more = el("button.link", {onclick: () => add(4 * PLOTS_AT_FIRST)});
  function add(count) {
    grid.append(...plots.slice(grid.children.length, grid.children.length + count).map(plotFigure));
    const left = plots.length - grid.children.length;
    more.textContent = `Show more plots (${left.toLocaleString("en")} left)`;
    more.hidden = !left;
  }
  add(PLOTS_AT_FIRST);
  return el("div", grid, more);
}
