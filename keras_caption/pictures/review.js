"use strict";

const PAGE_SIZE = 60;

const byId = (id) => document.getElementById(id);
const gallery = byId("gallery");
const thumbnails = byId("thumbnails").textContent.split("\n");
const storageKey = (name) => `keras-caption review 1 ${document.body.dataset.page} ${name}`;

// Private windows and full disks refuse, and the page must still work.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    byId("unsaved").hidden = false;
    return null;
  }
}

// `reviewed` is the caption that the user typed or accepted, or null.
const items = JSON.parse(byId("items").textContent).map(([name, caption, confidence], index) => {
  return { name, caption, confidence, reviewed: null, thumbnail: thumbnails[index] };
});
let matches = [];

const isReviewed = (item) => item.reviewed !== null;
const captionOf = (item) => item.reviewed ?? item.caption;
const folded = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();

// A term in a script with spaces must start a word, so that "man" does not find "woman".
function matcher(term) {
  const start = /^[\p{sc=Latin}\p{sc=Cyrillic}\p{sc=Greek}]/u.test(term) ? "(?<!\\p{L})" : "";
  return new RegExp(start + term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "u");
}

function filter() {
  const terms = folded(byId("search").value).split(/\s+/).filter(Boolean).map(matcher);
  const scope = byId("scope").value;
  matches = items.filter((item) => {
    if (scope !== "all" && isReviewed(item) !== (scope === "reviewed")) return false;
    const text = terms.length ? folded(`${captionOf(item)}\n${item.name}`) : "";
    return terms.every((term) => term.test(text));
  });
  gallery.replaceChildren();
  showMore();
}

function showMore() {
  const shown = gallery.childElementCount;
  gallery.append(...matches.slice(shown, shown + PAGE_SIZE).map(cardFor));
  byId("more").hidden = gallery.childElementCount === matches.length;
  showCount();
}

function showCount() {
  const reviewed = items.filter(isReviewed).length;
  byId("count").textContent = `${matches.length} of ${items.length} photos, ${reviewed} reviewed`;
  byId("download-reviewed").disabled = !reviewed;
}

function cardFor(item) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const field = card.querySelector(".edit");
  const file = item.name.toWellFormed().split("/").map(encodeURIComponent).join("/");
  card.querySelector("img").src = item.thumbnail ? `data:image/jpeg;base64,${item.thumbnail}` : file;
  card.querySelector(".name").textContent = item.name;
  field.ariaLabel = `Caption of ${item.name}`;
  field.value = captionOf(item);

  function review(text) {
    item.reviewed = text;
    const key = storageKey(item.name);
    withStorage((storage) => (text === null ? storage.removeItem(key) : storage.setItem(key, text)));
    showStatus(card, item);
    showCount();
  }

  field.addEventListener("input", () => review(field.value));
  field.addEventListener("focus", () => {
    if (!card.nextElementSibling) showMore();
    card.scrollIntoView({ block: "nearest" });
  });
  field.addEventListener("keydown", (event) => {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Enter") {
      review(field.value);
      card.nextElementSibling?.querySelector(".edit").focus();
    } else {
      field.value = item.caption;
      review(null);
    }
  });
  showStatus(card, item);
  return card;
}

function showStatus(card, item) {
  let status = item.confidence === null ? "" : `Confidence ${Math.round(100 * item.confidence)}%`;
  if (isReviewed(item)) status = item.reviewed === item.caption ? "Accepted" : "Corrected";
  card.querySelector(".score").textContent = status;
  card.classList.toggle("reviewed", isReviewed(item));
}

// The apostrophe keeps a spreadsheet from running the text as a formula.
function cell(text) {
  const guarded = /^'*[=+\-@]/.test(text) ? `'${text}` : text;
  return /[",\n\r]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

function download(chosen, fileName) {
  const rows = chosen.map((item) => {
    const confidence = isReviewed(item) ? "" : (item.confidence?.toFixed(4) ?? "");
    return `${cell(item.name)},${cell(captionOf(item).replace(/\s+/g, " ").trim())},${confidence}\n`;
  });
  const table = new Blob(["\ufeffimage,caption,confidence\n", ...rows], { type: "text/csv" });
  const link = document.createElement("a");
  Object.assign(link, { href: URL.createObjectURL(table), download: fileName }).click();
}

byId("search").addEventListener("input", filter);
byId("scope").addEventListener("input", filter);
byId("more").addEventListener("click", showMore);
byId("download-all").addEventListener("click", () => download(items, "all-captions.csv"));
byId("download-reviewed").addEventListener("click", () => download(items.filter(isReviewed), "reviewed.csv"));
document.addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.key !== "k") return;
  event.preventDefault();
  byId("search").focus();
});

// Chromium can give a file that has only just opened an empty store. One answer from the browser
// first lets it finish opening the page.
Promise.allSettled([navigator.storage?.persisted?.()]).then(() => {
  for (const item of items) item.reviewed = withStorage((storage) => storage.getItem(storageKey(item.name)));
  filter();
});
