// The page: the answers first, then a section for each question.

const ANSWERS_AT_FIRST = 4;
const WARNINGS_AT_FIRST = 3;

function fewFirst(blocks, count, noun) {
  if (blocks.length <= count + 1) return drawBlocks(blocks);
  const rest = {title: `${blocks.length - count} more ${noun}`, blocks: blocks.slice(count)};
  return [...drawBlocks(blocks.slice(0, count)), BLOCKS.fold(rest)];
}

function drawSection({anchor, title, blocks}) {
  const content = drawBlocks(blocks);
  const jumps = content
    .filter((node) => node.tagName === "H3")
    .map((heading, index) => {
      heading.id = `${anchor}-${index + 1}`;
      return el("a", {href: `#${heading.id}`}, heading.textContent);
    });
  const menu = jumps.length > 1 && el("div.jumps", {}, jumps);
  return el("section", {id: anchor}, el("h2", {}, title), menu, content);
}

function drawPage({title, about, warnings, sections}) {
  const link = (section, text) => el("a", {href: `#${section.anchor}`}, text);
  const notes = warnings.map((text) => ({type: "text", text, style: "note", tone: "unsure"}));
  const cards = sections
    .filter((section) => section.answers.length)
    .map((section) =>
      el(
        "div.card",
        {},
        link(section, section.title),
        el("div", {}, fewFirst(section.answers, ANSWERS_AT_FIRST, "answers")),
      ),
    );
  const help =
    "Times are medians, with 95% intervals. Click a row or a point for its details and its command.";
  document.title = title;
  document.body.append(
    el(
      "nav",
      {},
      el(
        "div",
        {},
        sections.map((section) => link(section, section.short)),
      ),
    ),
    el(
      "main",
      {},
      el(
        "header",
        {},
        el("h1", {}, title),
        el("p.note", {}, about),
        fewFirst(notes, WARNINGS_AT_FIRST, "warnings"),
      ),
      el("div.cards", {}, cards),
      el("p.note", {}, help),
      sections.map(drawSection),
    ),
  );
  addEventListener("beforeprint", () => [...waiting.keys()].forEach(drawNow));
}

drawPage(PAGE);
