// What a reader may type under a column's heading.

const SCALES = new Map(
  Object.entries({
    ns: 1e-9,
    us: 1e-6,
    µs: 1e-6,
    μs: 1e-6,
    ms: 1e-3,
    kib: 2 ** 10,
    mib: 2 ** 20,
    gib: 2 ** 30,
    uj: 1e-6,
    µj: 1e-6,
    mj: 1e-3,
  }),
);
const COMPARISONS = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
};

/** A test of a cell. Words must all match, and commas part alternatives. */
function parseFilter(query) {
  // In a piece of a C++ name, commas and angle brackets are only text.
  if (/::|\(|\w</.test(query)) {
    return (cell) => cell.text.toLowerCase().includes(query.trim().toLowerCase());
  }
  const joined = query.toLowerCase().replace(/([<>]=?)\s*([-+.\de]+)\s*([a-zµμ%×]*)/g, "$1$2$3");
  const alternatives = joined.split(",").filter((part) => part.trim());
  const tests = alternatives.map((part) => part.trim().split(/\s+/).map(parseWord));
  return (cell) => !tests.length || tests.some((all) => all.every((test) => test(cell)));
}

function parseWord(word) {
  if (/^(!|[<>]?=?)$/.test(word)) return () => true; // The reader is still typing.
  if (word[0] === "!") {
    const test = parseWord(word.slice(1));
    return (cell) => !test(cell);
  }
  const [, sign, digits, unit] = word.match(/^([<>]=?)([-+]?[\d.]+(?:e[-+]?\d+)?)(.*)$/) ?? [];
  if (sign) {
    const limit = Number(digits) * (SCALES.get(unit) ?? 1);
    return (cell) => cell.value !== null && COMPARISONS[sign](cell.value, limit);
  }
  if (word[0] === "=") return (cell) => cell.text.toLowerCase().split(" ").includes(word.slice(1));
  // A number matches only as a whole, so that 512 doesn't find 5120.
  const before = /^\d/.test(word) ? "(?<![\\d.])" : "";
  const after = /^(\d+x)*\d+$/.test(word) ? "(?!\\d)" : "";
  const pattern = new RegExp(before + word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&") + after, "i");
  return (cell) => pattern.test(cell.text);
}
