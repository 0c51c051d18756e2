// Elements are made here and nowhere else, so that no text is ever read as HTML.

/** `name` is a tag with its classes, as in "p.note". Objects give properties, and strings text. */
function el(name, ...parts) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  for (const part of parts.flat().filter(Boolean)) {
    if (part.constructor !== Object) node.append(part);
    else Object.assign(node, part);
  }
  return node;
}

function select(label, names, onChange, chosen = 0) {
  const options = names.map((name, value) => el("option", {value}, name));
  const menu = el("select", {onchange: () => onChange(Number(menu.value))}, options);
  menu.value = chosen;
  return el("label.select", label, menu);
}

/** Buttons of which one is pressed. It calls `onChange` for the first at once. */
function switcher(label, names, onChange) {
  const press = (chosen) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    onChange(chosen);
  };
  const buttons = names.map((name, index) => el("button", {onclick: () => press(index)}, name));
  press(0);
  return el("div.switcher", {role: "group", ariaLabel: label}, buttons);
}

const waiting = new Map();
const nearby = new IntersectionObserver(
  (seen) => seen.forEach(({target, isIntersecting}) => isIntersecting && drawNow(target)),
  {rootMargin: "400px"},
);

/** Tables and plots are drawn as they come into view, so a long page opens at once. */
function whenSeen(node, draw) {
  waiting.set(node, draw);
  node.classList.add("waiting");
  nearby.observe(node);
  return node;
}

async function drawNow(node) {
  const draw = waiting.get(node);
  if (!waiting.delete(node)) return;
  nearby.unobserve(node);
  await draw();
  node.classList.remove("waiting");
}

function onNewWidth(node, redraw) {
  let width = node.clientWidth;
  new ResizeObserver(() => {
    if (!node.clientWidth || node.clientWidth === width) return;
    width = node.clientWidth;
    requestAnimationFrame(redraw);
  }).observe(node);
}

/** The libraries hold on to what they drew until they are told to let go. */
function discard(node) {
  for (const part of node.querySelectorAll(".waiting")) {
    waiting.delete(part);
    nearby.unobserve(part);
  }
  for (const plot of node.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
  for (const grid of node.querySelectorAll(".tabulator")) Tabulator.findTable(grid)[0].destroy();
}

// An open dialog is a step in the browser's history, so that Back closes it.
const IN_DIALOG = "dialog";
const openOne = () => document.querySelector("dialog[open]");
let isLeaving = false;

function openDialog(kind, title, ...content) {
  const close = el("button.close", {onclick: () => dialog.close()}, "Close");
  const head = el("header", el("h2", title), close);
  const dialog = el(`dialog.${kind}`, {ariaLabel: title}, head, el("div.content", ...content));
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  dialog.onclose = () => {
    discard(dialog);
    dialog.remove();
    if (history.state === IN_DIALOG && !openOne() && !isLeaving) {
      isLeaving = true;
      history.back();
    }
  };
  openOne()?.close();
  document.body.append(dialog);
  dialog.showModal();
  if (history.state !== IN_DIALOG) history.pushState(IN_DIALOG, "");
}

addEventListener("popstate", () => {
  // Going back takes a moment, in which the reader may have opened another.
  if (isLeaving && openOne()) history.pushState(IN_DIALOG, "");
  else openOne()?.close();
  isLeaving = false;
});
