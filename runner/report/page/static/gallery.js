// Images, and a viewer that enlarges one and lays another over it.

const imageOf = ({url, caption}) => el("img", {src: url, alt: caption});
const warningOf = (text) => text && el("div.unsure", {}, text);

function galleryBlock({pictures}) {
  return el(
    "div.gallery",
    {},
    pictures.map((picture, index) => {
      const enlarge = el(
        "button",
        {onclick: () => showPictures(pictures, index), title: "Enlarge and compare"},
        imageOf(picture),
      );
      const details = el("button.link", {onclick: () => showRow(picture.row)}, picture.caption);
      return el("figure", {}, enlarge, el("figcaption", {}, details, warningOf(picture.warning)));
    }),
  );
}

function showPictures(pictures, first) {
  const {against} = pictures[first];
  const chosen = [first, against ?? (first + 1) % pictures.length];
  const [stage, captions, labels] = [el("div.stage"), el("div"), el("div.labels")];
  const wipe = el("input", {
    type: "range",
    ariaLabel: "Where the first image gives way to the second",
  });
  wipe.oninput = () => stage.style.setProperty("--wipe", `${wipe.value}%`);
  const pairs = pictures.length > 1 ? ["Wipe", "Side by side", "Difference"] : [];
  const views = against === null ? ["Alone", ...pairs] : [...pairs, "Alone"];
  let view;

  function show() {
    const shown = chosen.slice(0, view === "Alone" ? 1 : 2).map((index) => pictures[index]);
    stage.dataset.view = view;
    stage.replaceChildren(...shown.map(imageOf));
    labels.replaceChildren(...shown.map((picture) => el("span", {}, picture.caption)));
    const image = stage.firstChild;
    image.onload = () => stage.style.setProperty("--pixels", `${image.naturalWidth}px`);
    const warnings = [...new Set(shown.map((picture) => picture.warning))].map(warningOf);
    const hint =
      view === "Difference" &&
      el("div", {}, "Black is equal. Differences are shown 8 times as bright.");
    captions.replaceChildren(el("div.note", {}, warnings, hint));
    wipe.hidden = view !== "Wipe";
    menus[1].hidden = view === "Alone";
  }

  const menus = ["Image", "Against"].map((label, side) =>
    select(
      label,
      pictures.map((picture) => picture.caption),
      (index) => {
        chosen[side] = index;
        show();
      },
      chosen[side],
    ),
  );
  const choose = switcher("View", views, (index) => {
    view = views[index];
    show();
  });
  const sizes = ["Fit", "1:1", "4:1"];
  const zoom = switcher("Size", sizes, (index) => (stage.dataset.size = sizes[index]));
  choose.hidden = views.length === 1;
  openDialog(
    "viewer",
    "Images",
    el("div.controls", {}, menus, choose, zoom),
    captions,
    wipe,
    labels,
    el("div.frame", {}, stage),
  );
}
