// Images, and a viewer that enlarges one and lays another over it.

const imageOf = ({url, caption}) => el("img", {src: url, alt: caption});
const warningOf = (text) => text && el("div.unsure", text);

function galleryBlock({pictures}) {
  const figures = pictures.map((picture, index) => {
    const onclick = () => showPictures(pictures, index);
    const enlarge = el("button", {onclick, title: "Enlarge and compare"}, imageOf(picture));
    const details = el("button.link", {onclick: () => showRow(picture.row)}, picture.caption);
    return el("figure", enlarge, el("figcaption", details, warningOf(picture.warning)));
  });
  return el("div.gallery", figures);
}

function showPictures(pictures, first) {
  const {against} = pictures[first];
  const chosen = [first, against ?? (first + 1) % pictures.length];
  const [stage, notes, labels] = [el("div.stage"), el("div.note"), el("div.labels")];
  const wipe = el("input", {type: "range", ariaLabel: "Where one image gives way to the other"});
  wipe.oninput = () => stage.style.setProperty("--wipe", `${wipe.value}%`);
  const pairs = pictures.length > 1 ? ["Wipe", "Side by side", "Difference"] : [];
  const views = against === null ? ["Alone", ...pairs] : [...pairs, "Alone"];

  function show(view = stage.dataset.view) {
    const shown = chosen.slice(0, view === "Alone" ? 1 : 2).map((index) => pictures[index]);
    stage.dataset.view = view;
    stage.replaceChildren(...shown.map(imageOf));
    stage.firstChild.onload = ({target}) => stage.style.setProperty("--width", target.naturalWidth);
    labels.replaceChildren(...shown.map((picture) => el("span", picture.caption)));
    const hint = view === "Difference" ? "Black is equal. Differences are 8 times as bright." : "";
    notes.replaceChildren(...[...new Set(shown.map(({warning}) => warning))].map(warningOf), hint);
    wipe.hidden = view !== "Wipe";
    menus[1].hidden = view === "Alone";
  }

  function choose(side, index) {
    chosen[side] = index;
    show();
  }

  const captions = pictures.map((picture) => picture.caption);
  const menus = ["Image", "Against"].map((label, side) =>
    select(label, captions, (index) => choose(side, index), chosen[side]),
  );
  const sizes = ["Fit", "1:1", "4:1"];
  const zoom = switcher("Size", sizes, (index) => (stage.dataset.size = sizes[index]));
  const view = switcher("View", views, (index) => show(views[index]));
  const controls = el("div.controls", menus, view, zoom);
  openDialog("viewer", "Images", controls, notes, wipe, labels, el("div.frame", stage));
}
