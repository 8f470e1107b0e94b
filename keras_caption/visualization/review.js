// The browser's storage is one more place that holds captions, under the rule of
// metadata/authorship.py: a person's stands over the model's, and of two people's the newer.

const PAGE_SIZE = 60;
const STORE = "keras-caption review 2 ";

const byId = (id) => document.getElementById(id);
const gallery = byId("gallery");
const thumbnails = byId("thumbnails").textContent.split("\n");
const oneLine = (text) => text.toWellFormed().replace(/[\s\0-\x1f]+/g, " ").trim();

// `edit` is what the user typed or accepted here, as {text, time}, or null.
const items = JSON.parse(byId("items").textContent).map(([name, caption, confidence, keywords, stamp], index) => {
  const [, author, , photo, time] = stamp.split(":");
  const thumbnail = thumbnails[index];
  const key = `${STORE}${photo} ${name}`;
  return { name, caption, confidence, keywords, stamp, author, photo, time: Number(time), thumbnail, key, edit: null, typing: null };
});
const undoable = []; // [item, its edit before a change]
let matches = [];

const editStands = (item) => item.edit !== null && (item.author !== "person" || item.edit.time > item.time);
const captionOf = (item) => (editStands(item) ? item.edit.text : item.caption);
const isPersons = (item) => editStands(item) || item.author === "person";
const isReviewed = (item) => isPersons(item) && captionOf(item) !== "";

// Storage

// Private windows and full disks refuse, and the page must still work.
function withStorage(use) {
  try {
    use(localStorage);
    return true;
  } catch {
    byId("unsaved").hidden = false;
    return false;
  }
}

// Another tab may have changed it.
function load(item) {
  if (!item.isUnsaved) withStorage((storage) => (item.edit = JSON.parse(storage.getItem(item.key))));
}

function store(item, edit) {
  item.edit = edit;
  item.isUnsaved = !withStorage((storage) =>
    edit ? storage.setItem(item.key, JSON.stringify(edit)) : storage.removeItem(item.key),
  );
}

// An edit belongs to a photo, so it is found under the name that the photo had before.
function findEdits(storage) {
  const stored = new Set(Object.keys(storage));
  const named = new Set(items.map((item) => item.key));
  const strays = [...stored].filter((key) => key.startsWith(STORE) && !named.has(key));
  const formerKeys = new Map(strays.map((key) => [key.slice(STORE.length).split(" ")[0], key]));
  const namesakes = new Map(strays.map((key) => [key.slice(key.indexOf(" ", STORE.length) + 1), key]));
  for (const item of items) {
    if (namesakes.has(item.name)) item.former = JSON.parse(storage.getItem(namesakes.get(item.name)));
    if (!stored.has(item.key) && item.photo && formerKeys.has(item.photo)) {
      item.key = formerKeys.get(item.photo);
      formerKeys.delete(item.photo);
    }
    load(item);
    // Version 1 kept bare text, by the page and the name.
    const oldKey = `keras-caption review 1 ${document.body.dataset.page} ${item.name}`;
    if (stored.has(oldKey) && !item.edit) {
      store(item, { text: oneLine(storage.getItem(oldKey)), time: 0 });
      if (!item.isUnsaved) storage.removeItem(oldKey);
    }
  }
}

// Changes

// Later than the table's caption, even if that came from a clock that is ahead.
const editSaying = (item, text) => ({ text, time: Math.max(Date.now(), item.time + 1) });

function change(item, edit) {
  undoable.push([item, item.edit]);
  store(item, edit);
  show(item);
}

function accept(item) {
  load(item);
  if (captionOf(item) && !isPersons(item)) change(item, editSaying(item, captionOf(item)));
}

function undo() {
  const [item, edit] = undoable.pop();
  store(item, edit);
  show(item);
  item.card?.scrollIntoView({ block: "nearest" });
}

// Typing is saved letter by letter, but is one change, and none if it ends where it began.
function type(item, text) {
  if (undoable.at(-1) !== item.typing) {
    item.typing = [item, item.edit, captionOf(item)];
    undoable.push(item.typing);
  }
  if (text === item.typing[2]) undoable.pop();
  store(item, text === item.typing[2] ? item.typing[1] : editSaying(item, text));
  show(item);
}

// The gallery

function filter() {
  const isFound = matcher(byId("search").value);
  const scope = byId("scope").value;
  matches = items.filter((item) => {
    if (scope !== "all" && isReviewed(item) !== (scope === "reviewed")) return false;
    return !byId("search").value || isFound(searchable([captionOf(item), ...item.keywords, item.name].join(" ")));
  });
  gallery.replaceChildren();
  showMore();
}

function showMore() {
  const shown = gallery.childElementCount;
  gallery.append(...matches.slice(shown, shown + PAGE_SIZE).map((item) => item.card ?? cardFor(item)));
  byId("more").hidden = gallery.childElementCount === matches.length;
  showCount();
}

function showCount() {
  const reviewed = items.filter(isReviewed).length;
  byId("count").textContent = `${matches.length} of ${items.length} photos, ${reviewed} reviewed`;
  byId("download-reviewed").disabled = !reviewed;
  byId("undo").disabled = !undoable.length;
}

const fileOf = (item) => item.name.toWellFormed().split("/").map(encodeURIComponent).join("/");
const thumbnailOf = (item) => (item.thumbnail ? `data:image/jpeg;base64,${item.thumbnail}` : fileOf(item));

function cardFor(item) {
  const card = (item.card = byId("card").content.firstElementChild.cloneNode(true));
  const field = card.querySelector(".edit");
  const on = (selector, event, listener) => card.querySelector(selector).addEventListener(event, listener);
  card.querySelector("img").src = thumbnailOf(item);
  card.querySelector(".name").textContent = item.name;
  card.querySelector(".keywords").textContent = item.keywords.join(", ");
  field.ariaLabel = `Caption of ${item.name}`;

  on(".frame", "click", () => enlarge(item));
  on(".accept", "click", () => accept(item));
  on(".revert", "click", () => change(item, null));
  on(".edit", "input", () => type(item, oneLine(field.value)));
  // The first click selects the caption, as Tab does. The next one places the caret.
  on(".edit", "mousedown", (event) => {
    if (document.activeElement === field) return;
    event.preventDefault();
    field.focus();
  });
  on(".edit", "focus", () => {
    if (item.keepsFocus) return; // The window has come back, in the middle of typing.
    item.typing = null;
    load(item);
    show(item);
    field.select();
    if (!card.nextElementSibling) showMore();
    card.scrollIntoView({ block: "nearest" });
  });
  on(".edit", "blur", () => (item.keepsFocus = document.activeElement === field));
  on(".edit", "keydown", (event) => {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    if (event.repeat) return;
    if (event.key === "Escape") {
      if (undoable.at(-1) === item.typing) undo();
      field.select();
    } else if (event.altKey) {
      enlarge(item);
    } else {
      accept(item);
      item.typing = null;
      card.nextElementSibling?.querySelector(".edit").focus();
    }
  });
  showCard(item);
  return card;
}

function show(item) {
  if (item.card) showCard(item);
  showCount();
}

function showCard(item) {
  const part = (selector) => item.card.querySelector(selector);
  const text = captionOf(item);
  if (oneLine(part(".edit").value) !== text) part(".edit").value = text;
  part(".field").dataset.text = part(".edit").value;
  part(".score").textContent = statusOf(item);
  part(".earlier").textContent = earlierOf(item);
  part(".accept").hidden = isPersons(item) || !text;
  part(".revert").hidden = !editStands(item);
  item.card.classList.toggle("reviewed", isReviewed(item));
}

// An edit that no longer stands can still be copied back.
function earlierOf(item) {
  if (!item.edit) return item.former?.text ? `Before this photo changed: ${item.former.text}` : "";
  return item.edit.text && item.edit.text !== captionOf(item) ? `Earlier on this page: ${item.edit.text}` : "";
}

function statusOf(item) {
  if (!isPersons(item)) return item.confidence === null ? "" : `Confidence ${Math.round(100 * item.confidence)}%`;
  if (!captionOf(item)) return "Rejected";
  if (!editStands(item)) return "By a person";
  return item.edit.text === item.caption ? "Accepted" : "Corrected";
}

// The thumbnail stays if the photo's file is gone, or of a kind that the browser cannot show.
function enlarge(item) {
  const image = byId("large").querySelector("img");
  image.addEventListener("error", () => (image.src = thumbnailOf(item)), { once: true });
  image.src = fileOf(item);
  byId("large").querySelector("p").textContent = captionOf(item);
  byId("large").showModal();
}

// Downloads

// CRC-32, as `checksum` in metadata/authorship.py.
function checksum(text) {
  let sum = -1;
  for (const byte of new TextEncoder().encode(text)) {
    sum ^= byte;
    for (let bit = 0; bit < 8; bit++) sum = (sum >>> 1) ^ (sum & 1 ? 0xedb88320 : 0);
  }
  return (~sum >>> 0).toString(16).padStart(8, "0");
}

function stampOf(item) {
  if (!editStands(item)) return item.stamp;
  const [version, , , photo, , ...rest] = item.stamp.split(":");
  return [version, "person", checksum(item.edit.text), photo, item.edit.time || Date.now(), ...rest].join(":");
}

// The apostrophe keeps a spreadsheet from running the text as a formula.
function cell(text) {
  const guarded = /^'*[=+\-@]/.test(text) ? `'${text}` : text;
  return /[",\n\r]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

function download(isChosen, fileName) {
  items.forEach(load);
  const hasKeywords = items.some((item) => item.keywords.length);
  const line = (cells) => `${cells.filter((_, column) => hasKeywords || column !== 3).map(cell).join(",")}\n`;
  const rows = items.filter(isChosen).map((item) => {
    const confidence = isPersons(item) ? "" : (item.confidence?.toFixed(4) ?? "");
    const author = isPersons(item) ? "person" : item.author;
    return [item.name, captionOf(item), confidence, item.keywords.join(", "), author, stampOf(item)];
  });
  const header = ["image", "caption", "confidence", "keywords", "written_by", "stamp"];
  const table = new Blob(["\ufeff", ...[header, ...rows].map(line)], { type: "text/csv" });
  const link = document.createElement("a");
  Object.assign(link, { href: URL.createObjectURL(table), download: fileName }).click();
}

for (const control of [byId("search"), byId("scope")]) {
  control.addEventListener("input", () => {
    filter();
    scrollToFirstResult(gallery, byId("controls"));
  });
}
byId("more").addEventListener("click", showMore);
byId("undo").addEventListener("click", undo);
byId("large").addEventListener("click", () => byId("large").close());
byId("download-all").addEventListener("click", () => download(() => true, "all-captions.csv"));
byId("download-reviewed").addEventListener("click", () => download(isReviewed, "reviewed.csv"));
document.addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.key !== "k") return;
  event.preventDefault();
  byId("search").focus();
});
addEventListener("storage", (event) => {
  const item = items.find((each) => each.key === event.key);
  if (!item) return;
  item.typing = null;
  load(item);
  show(item);
});
addEventListener("beforeunload", (event) => items.some((item) => item.isUnsaved) && event.preventDefault());

// Chromium can give a file that has only just opened an empty store. One answer from the browser
// first lets it finish opening the page.
Promise.allSettled([navigator.storage?.persisted?.()]).then(() => {
  withStorage(findEdits);
  filter();
});
