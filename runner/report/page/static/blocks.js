// Draws each kind of block that blocks.py defines.

const TAGS = {heading: "h3", subheading: "h4", answer: "p.answer", note: "p.note", code: "pre"};

function commandLine(command) {
  const text = el("code", command);
  const copy = el("button", "Copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(text); // Enough for Ctrl-C, if the clipboard is closed.
    const confirm = () => (copy.textContent = "Copied");
    await navigator.clipboard?.writeText(command).then(confirm, () => {});
  };
  return el("div.command", text, copy);
}

const BLOCKS = {
  text: ({text, style, tone, subject}) =>
    style === "command"
      ? commandLine(text)
      : el(`${TAGS[style]}.${tone}`, subject && el("b", `${subject}: `), text),

  facts: ({pairs}) =>
    el("dl", pairs.map(([name, text]) => el("div", el("dt", name), el("dd", text)))),

  fold({title, hint, blocks}) {
    const fold = el("details", el("summary", title, hint && el("span.note", ` ${hint}`)));
    fold.addEventListener("toggle", () => fold.append(...drawBlocks(blocks)), {once: true});
    return fold;
  },

  choice({label, options}) {
    const [names, body] = [options.map(([name]) => name), el("div")];
    const show = (index) => {
      discard(body);
      body.replaceChildren(...drawBlocks(options[index][1]));
    };
    const fitsButtons = names.length <= 12 && names.every((name) => name.length <= 20);
    if (!fitsButtons) show(0);
    const control = (fitsButtons ? switcher : select)(label, names, show);
    control.hidden = fitsButtons && names.length === 1;
    return el("div", control, body);
  },

  table: tableBlock,
  plots: plotsBlock,
  gallery: galleryBlock,
};

const drawBlocks = (blocks) => blocks.map((block) => BLOCKS[block.type](block));
