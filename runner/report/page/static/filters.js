// What a reader may type under a column's heading.

const SCALES = {
  time: {s: 1, ms: 1e-3, us: 1e-6, ns: 1e-9},
  bytes: {b: 1, kib: 2 ** 10, mib: 2 ** 20, gib: 2 ** 30},
  energy: {j: 1, mj: 1e-3, uj: 1e-6},
};
const NUMBER = String.raw`[-+]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d*)?(?:e[-+]?\d+)?`;

const plain = (text) => text.toLowerCase().replace(/[µμ]/g, "u").replace(/[▲▼] ?/g, "");

function amountOf(digits, unit) {
  const scale = Object.keys(SCALES).find((name) => Object.hasOwn(SCALES[name], unit));
  const number = Number(digits.replaceAll(",", ""));
  const kind = scale ?? unit.replace(/^x$/, "×");
  return {number, kind, value: number * (SCALES[scale]?.[unit] ?? 1)};
}

/** A cell counts as what it shows, so that a value typed from the page is equal to it. */
function shownAmount(cell) {
  const [, digits, unit] = plain(cell.text).match(`^(${NUMBER})(?![\\dx]) ?(\\S*)`) ?? [];
  return digits ? amountOf(digits, unit) : {number: cell.value, value: cell.value};
}

/** A test of a cell. Terms must all match, and commas part alternatives. Throws a message. */
function parseFilter(query, column) {
  // In a piece of a C++ name, commas and angle brackets are only text.
  if (/::|\(|[a-z_]</i.test(query) && !isNumeric(column)) {
    return (cell) => plain(cell.text).includes(plain(query).trim());
  }
  const number = `(?:[<>]=? *${isNumeric(column) ? "|= *|" : ""})${NUMBER}(?: ?[a-z%×°/]+)?`;
  const terms = plain(query).match(new RegExp(`!?${number}(?![^\\s,])|[^\\s,]+|,`, "g")) ?? [];
  const alternatives = [[]];
  for (const term of terms) {
    if (term === ",") alternatives.push([]);
    else if (!/^!?[<>]?=?$/.test(term)) alternatives.at(-1).push(parseTerm(term, column));
  }
  const tests = alternatives.filter((all) => all.length);
  return (cell) => !tests.length || tests.some((all) => all.every((test) => test(cell)));
}

const isNumeric = ({kind, cells}) =>
  ["number", "bar"].includes(kind) && cells.some((cell) => cell.value !== null);

function parseTerm(term, column) {
  if (term[0] === "!") {
    const test = parseTerm(term.slice(1), column);
    return (cell) => !test(cell);
  }
  const [, sign, digits, unit] = term.match(`^([<>]?=?) *(${NUMBER}) ?(.*)$`) ?? [];
  if (/^[<>]/.test(term) || (digits && isNumeric(column) && unit !== "of")) {
    if (!digits) throw new Error(`“${term}” needs a number, as in >1.5.`);
    return comparison(sign || "=", amountOf(digits, unit), column, term);
  }
  if (term[0] === "=") return (cell) => plain(cell.text).split(/,? /).includes(term.slice(1));
  // A number matches only as a whole, so that 512 doesn't find 5120.
  const before = /^\d/.test(term) ? "(?<![\\d.])" : "";
  const after = /^(\d+x)*\d+$/.test(term) ? "(?!\\d)" : "";
  const pattern = new RegExp(before + term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&") + after);
  return (cell) => pattern.test(plain(cell.text));
}

function comparison(sign, typed, column, term) {
  const known = column.cells.filter((cell) => cell.value !== null);
  if (!known.length) throw new Error(`It has no numbers to compare with “${term}”.`);
  const fits = (cell) => (shownAmount(cell).kind ?? "").startsWith(typed.kind);
  if (typed.kind && !known.some(fits)) throw new Error(`It isn't in the unit of “${term}”.`);
  // Without a unit, an equal value has the same digits, and a bound is in seconds or bytes.
  const key = sign === "=" && !typed.kind ? "number" : "value";
  return (cell) => {
    const gap = shownAmount(cell)[key] - typed[key];
    const isEqual = Math.abs(gap) <= 1e-9 * Math.abs(typed[key]);
    return cell.value !== null && fits(cell) && sign.includes(isEqual ? "=" : gap < 0 ? "<" : ">");
  };
}
