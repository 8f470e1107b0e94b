// The list of photos and captions, which outlasts a reload, and the table made from it.
"use strict";

const STORE = `keras-caption captions 1 ${location.pathname.replace(/index\.html$/, "")}`;
const STORED_PREVIEWS = 100; // A tab may store about 5 MB.

const element = (id) => document.getElementById(id);
const rows = []; // newest first, as on the page

/** `line` is its line of the table. A row without one is waiting, or has a problem. */
class Row {
  item = element("result").content.firstElementChild.cloneNode(true);
  line = null;
  preview = "";
  isWaiting = true;
  isRemoved = false;
  isSaved = false;

  constructor(name) {
    this.name = this.#part(".name").textContent = name;
    this.#part(".copy").addEventListener("click", () => this.#copy());
    this.#part(".remove").addEventListener("click", () => this.#setRemoved(true));
    this.#part(".undo").addEventListener("click", () => this.#setRemoved(false));
  }

  say(text, kind = "") {
    Object.assign(this.#part(".caption"), { textContent: text, className: `caption ${kind}` });
  }

  fail(message) {
    this.isWaiting = false;
    this.say(message, "problem");
  }

  finish(line, preview) {
    Object.assign(this, { line, preview, isWaiting: false });
    this.say(line.caption);
    if (preview) this.#part("img").src = preview;
    this.#part(".keywords").textContent = line.keywords ?? "";
    if (line.confidence) this.#part(".confidence").textContent = `Confidence ${Math.round(100 * line.confidence)}%`;
    this.#part(".copy").hidden = false;
  }

  /** It keeps its place and its height, so the second tap of a double tap finds nothing to hit. */
  #setRemoved(isRemoved) {
    this.isRemoved = isRemoved;
    this.item.classList.toggle("removed", isRemoved);
    this.#part(isRemoved ? ".undo" : ".remove").focus({ preventScroll: true });
    this.item.dispatchEvent(new Event(isRemoved ? "removed" : "restored", { bubbles: true }));
  }

  async #copy() {
    const button = this.#part(".copy");
    try {
      await navigator.clipboard.writeText(this.line.caption);
      button.textContent = "Copied";
    } catch {
      // Over plain http there is no clipboard object.
      getSelection().selectAllChildren(this.#part(".caption"));
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  }

  #part(selector) {
    return this.item.querySelector(selector);
  }
}

function addRows(names) {
  const added = names.map((name) => new Row(name));
  rows.unshift(...added);
  element("results").prepend(...added.map((row) => row.item));
  return added;
}

const finishedRows = () => rows.filter((row) => row.line && !row.isRemoved);
const waitingRows = () => rows.filter((row) => row.isWaiting && !row.isRemoved);

/** In the tab's own storage, which ends with the tab. */
function storeRows() {
  const stored = finishedRows().map(({ line, preview, isSaved }, place) => {
    return { line, preview: place < STORED_PREVIEWS ? preview : "", isSaved };
  });
  try {
    sessionStorage.setItem(STORE, JSON.stringify(stored));
  } catch {
    // The page still asks before it is left.
  }
}

function restoreRows() {
  let stored = [];
  try {
    stored = JSON.parse(sessionStorage.getItem(STORE)) ?? [];
  } catch {
    // This browser refuses its storage.
  }
  addRows(stored.map(({ line }) => line.image)).forEach((row, place) => {
    row.finish(stored[place].line, stored[place].preview);
    row.isSaved = stored[place].isSaved;
  });
}

// The apostrophe keeps a spreadsheet from running the text as a formula.
function cell(text) {
  const guarded = /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return /[",;\t\n\r]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

function saveTable() {
  const lines = finishedRows().map((row) => row.line);
  const header = [...new Set(lines.flatMap(Object.keys))];
  const cells = [header, ...lines.map((line) => header.map((column) => line[column] ?? ""))];
  const text = cells.map((each) => `${each.map(cell).join(",")}\n`).join("");
  const table = new Blob(["\ufeff", text], { type: "text/csv" }); // Excel needs the mark for UTF-8.
  const link = document.createElement("a");
  Object.assign(link, { href: URL.createObjectURL(table), download: "captions.csv" }).click();
  for (const row of finishedRows()) row.isSaved = true;
}
