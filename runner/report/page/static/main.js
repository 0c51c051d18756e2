// The page: the answers first, then a section for each question.

const HELP =
  "Times are medians, with 95% intervals. Click a row or a point for its details and its command.";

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
  const menu = jumps.length > 1 && el("div.jumps", jumps);
  return el("section", {id: anchor}, el("h2", title), menu, content);
}

function drawPage({title, about, warnings, sections}) {
  const link = (section, text) => el("a", {href: `#${section.anchor}`}, text);
  const notes = warnings.map((text) => ({type: "text", text, style: "note", tone: "unsure"}));
  const card = (each) =>
    el("div.card", link(each, each.title), el("div", fewFirst(each.answers, 4, "answers")));
  const cards = el("div.cards", sections.filter(({answers}) => answers.length).map(card));
  const menu = el("nav", el("div", sections.map((section) => link(section, section.short))));
  const header = el("header", el("h1", title), el("p.note", about), fewFirst(notes, 3, "warnings"));
  document.title = title;
  const main = el("main", header, cards, el("p.note", HELP), sections.map(drawSection));
  document.body.append(menu, main);
  addEventListener("beforeprint", () => [...waiting.keys()].forEach(drawNow));
}

drawPage(PAGE);
