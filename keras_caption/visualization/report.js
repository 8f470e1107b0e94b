"use strict";

const PAGE_SIZE = 60;
const SHADE = [10, 14, 30, 180];
const GLOW = [255, 226, 130, 100];

const byId = (id) => document.getElementById(id);
const gallery = byId("gallery");

const cards = Array.from(gallery.children, (element) => {
  const [caption, references, name] = [".caption", ".references", ".name"].map((part) =>
    searchable(Array.from(element.querySelectorAll(part), (each) => each.textContent).join(" ")),
  );
  return { element, caption, references, all: [caption, references, name].join("\n") };
});
let matches = [];

const chosenView = () => ({
  search: byId("search").value,
  scope: byId("scope").value,
  order: document.querySelector("[name=order]:checked").value,
});

function showResults(count) {
  const { search, scope, order } = chosenView();
  const isFound = matcher(search);
  matches = cards.filter((card) => isFound(card[scope]));
  // An order names a figure of the cards: highest first, or with a minus sign lowest first.
  const figure = (card) => Number(card.element.dataset[order.replace("-", "")]);
  matches.sort((a, b) => (order.startsWith("-") ? -1 : 1) * (figure(b) - figure(a)));
  gallery.replaceChildren();
  showMore(count);
}

function showMore(count) {
  const shown = gallery.childElementCount;
  gallery.append(...matches.slice(shown, shown + count).map((card) => card.element));
  byId("more").hidden = gallery.childElementCount === matches.length;
  byId("count").textContent = `${matches.length} of ${cards.length} images`;
}

// Browsers refill controls after Back without telling the page, so the page remembers them itself.
function rememberView() {
  history.replaceState({ ...chosenView(), shown: gallery.childElementCount }, "");
}

function restoreView() {
  const { search, scope, order, shown = 0 } = history.state ?? chosenView();
  byId("search").value = search;
  byId("scope").value = scope;
  for (const radio of document.getElementsByName("order")) radio.checked ||= radio.value === order;
  showResults(Math.max(shown, PAGE_SIZE));
}

// One pixel for each grid cell; the browser smooths it as it stretches it over the photo.
const overlay = document.createElement("canvas");

function showAttention(word) {
  gallery.querySelector(".shown")?.classList.remove("shown");
  overlay.remove();
  if (!word?.matches(".word")) return;
  const card = word.closest(".card");
  const weights = Array.from(atob(word.dataset.map), (byte) => byte.charCodeAt(0) / 255);
  const pixels = weights.flatMap((weight) => SHADE.map((from, i) => from + weight * (GLOW[i] - from)));
  const image = new ImageData(Uint8ClampedArray.from(pixels), Number(card.dataset.columns));
  overlay.width = image.width;
  overlay.height = image.height;
  const context = overlay.getContext("2d");
  context.putImageData(image, 0, 0);
  card.querySelector(".photo").append(overlay);
  word.classList.add("shown");
}

byId("controls").addEventListener("input", () => {
  showResults(PAGE_SIZE);
  scrollToFirstResult(gallery, byId("controls"));
  rememberView();
});
byId("more").addEventListener("click", () => {
  showMore(PAGE_SIZE);
  rememberView();
});
gallery.addEventListener("mouseover", (event) => event.target.matches(".word") && showAttention(event.target));
gallery.addEventListener("mouseout", (event) => event.target.matches(".word") && showAttention(document.activeElement));
gallery.addEventListener("focusin", (event) => showAttention(event.target));
gallery.addEventListener("focusout", () => showAttention(null));
restoreView();
