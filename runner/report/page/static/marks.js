// An implementation has one colour and one marker over the whole page.

// No red or green, which stand for losses and wins. The counts have no common factor, so the
// pairs of a colour and a marker repeat only after 56 implementations.
const COLOURS = "#0072b2 #e08a00 #8e44ad #00a3a3 #d6589f #7a4b1f #1b2a49 #8a9a00".split(" ");
const MARKERS = {
  circle: "M1 6a5 5 0 1 0 10 0a5 5 0 1 0-10 0",
  square: "M1.5 1.5h9v9h-9z",
  diamond: "M6 0l6 6-6 6-6-6z",
  cross: "M4 0h4v4h4v4h-4v4h-4v-4h-4v-4h4z",
  "triangle-right": "M11 6l-10 6v-12z",
  star: "M6 0l1.6 4.2h4.4l-3.5 2.9 1.3 4.4-3.8-2.6-3.8 2.6 1.3-4.4-3.5-2.9h4.4z",
  x: "M3 0l3 3 3-3 3 3-3 3 3 3-3 3-3-3-3 3-3-3 3-3-3-3z",
};
/** For the parts of a stacked bar. They are paler, so as not to be taken for implementations. */
const PART_COLOURS = "#80b1d3 #fdb462 #bc80bd #8dd3c7 #b3de69 #fccde5 #ffed6f #c8ccd0".split(" ");
const IMPLS = numberImpls(PAGE.rivals);

/** `rivals` lists each workload's implementations, which get different colours while they last. */
function numberImpls(rivals) {
  const numbers = new Map();
  for (const impl of new Set(rivals.flat())) {
    const others = rivals.filter((impls) => impls.includes(impl)).flat();
    const colours = new Set(others.map((other) => numbers.get(other) % COLOURS.length));
    const hasFreeColour = COLOURS.some((_, colour) => !colours.has(colour));
    const taken = new Set(numbers.values());
    let number = 0;
    while (taken.has(number) || (hasFreeColour && colours.has(number % COLOURS.length))) number++;
    numbers.set(impl, number);
  }
  return numbers;
}

function styleOf(impl) {
  const index = IMPLS.get(impl);
  const symbols = Object.keys(MARKERS);
  if (index === undefined) return {color: "#6b7480", symbol: "circle"};
  return {color: COLOURS[index % COLOURS.length], symbol: symbols[index % symbols.length]};
}

function markOf(impl) {
  const {color, symbol} = styleOf(impl);
  const style = `background: ${color}; clip-path: path("${MARKERS[symbol]}")`;
  return el("i.mark", {style});
}
