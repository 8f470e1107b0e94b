"use strict";

const PAGE_SIZE = 60;
const SHADE = [10, 14, 30, 180];
const GLOW = [255, 226, 130, 100];
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}ー]/gu;

const byId = (id) => document.getElementById(id);
const gallery = byId("gallery");

// Every word gets a space before it, so " man" finds "man's" but not "woman".
function searchable(text) {
  const spaced = text.normalize("NFKC").toLowerCase().replace(UNSPACED, " $& ");
  return ` ${spaced}`.replace(/[^\p{L}\p{M}\p{N}]+/gu, " ");
}

const cards = Array.from(gallery.children, (element) => {
  const [caption, references, name] = [".caption", ".references", ".name"].map((part) =>
    searchable(Array.from(element.querySelectorAll(part), (each) => each.textContent).join(" ")),
  );
  return { element, caption, references, all: [caption, references, name].join("\n") };
});
let matches = [];

function filter() {
  const terms = byId("search").value.split(/\s+/).map((term) => searchable(term).trimEnd());
  const scope = byId("scope").value;
  matches = cards.filter((card) => terms.every((term) => card[scope].includes(term)));
  // An order names a figure of the cards: highest first, or with a minus sign lowest first.
  const order = document.querySelector("[name=order]:checked").value;
  const figure = (card) => Number(card.element.dataset[order.replace("-", "")]);
  matches.sort((a, b) => (order.startsWith("-") ? -1 : 1) * (figure(b) - figure(a)));
  gallery.replaceChildren();
  showMore();
}

function showMore() {
  const shown = gallery.childElementCount;
  gallery.append(...matches.slice(shown, shown + PAGE_SIZE).map((card) => card.element));
  byId("more").hidden = gallery.childElementCount === matches.length;
  byId("count").textContent = `${matches.length} of ${cards.length} images`;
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

byId("controls").addEventListener("input", filter);
byId("more").addEventListener("click", showMore);
gallery.addEventListener("mouseover", (event) => event.target.matches(".word") && showAttention(event.target));
gallery.addEventListener("mouseout", (event) => event.target.matches(".word") && showAttention(document.activeElement));
gallery.addEventListener("focusin", (event) => showAttention(event.target));
gallery.addEventListener("focusout", () => showAttention(null));
filter();
