// The page around captioner.js. Not a module itself, so that it also runs from a file: address,
// where it can say why nothing else does.
"use strict";

const PREVIEW_SIDE = 352;
const UNASKED_BYTES = 20e6; // A larger download waits for the visitor, who may pay for data.

const element = (id) => document.getElementById(id);
const megabytes = (bytes) => Math.ceil(bytes / 1e6);

const captions = new WeakMap(); // from a finished row to its line of the table
let failedLoads = 0;
let modelLoaded;
const model = new Promise((resolve) => (modelLoaded = resolve));
let queue = Promise.resolve();

function showStatus(text, { problem = false, button = "" } = {}) {
  element("status").textContent = text;
  element("status").className = problem ? "problem" : "";
  element("load").textContent = button;
  element("load").hidden = !button;
}

/** Without `wanted`, a large model is only offered, unless a photo is waiting for it. */
async function loadModel({ wanted }) {
  const progress = element("progress");
  showStatus("Loading the model…");
  try {
    const { Captioner } = await importCaptioner();
    const size = await Captioner.downloadSize();
    if (!wanted && size > UNASKED_BYTES && !element("results").childElementCount) {
      showStatus(`Your first photo starts a download of ${megabytes(size)} MB.`, { button: "Download now" });
      return;
    }
    showStatus(`Loading the model (${megabytes(size)} MB)…`);
    progress.hidden = false;
    const onProgress = ({ loaded, total }) => {
      progress.value = loaded / total;
      progress.title = `${megabytes(loaded)} of ${megabytes(total)} MB`;
    };
    modelLoaded(await Captioner.load({ onProgress }));
    showStatus("The model is ready.");
  } catch (error) {
    failedLoads++;
    showStatus(`The model could not be loaded. ${error.message}`, { problem: true, button: "Try again" });
  } finally {
    progress.hidden = true;
  }
}

/** A browser remembers that an import failed, so each new attempt has an address of its own. */
function importCaptioner() {
  return import(`./captioner.js${failedLoads ? `?attempt=${failedLoads}` : ""}`).catch(() => {
    throw new Error("captioner.js could not be fetched. Check the connection, and try again.");
  });
}

function newRow() {
  const row = element("result").content.firstElementChild.cloneNode(true);
  row.querySelector(".copy").addEventListener("click", () => copyCaption(row));
  row.querySelector(".remove").addEventListener("click", () => removeRow(row));
  return row;
}

function showCaption(row, text, kind = "") {
  Object.assign(row.querySelector(".caption"), { textContent: text, className: `caption ${kind}` });
}

/** Photos are taken one at a time, so that a hundred need no more memory than one. */
function addPhotos(files) {
  const rows = [...files].map((file) => {
    const row = newRow();
    row.querySelector(".name").textContent = file.name;
    queue = queue.then(() => fillRow(row, file));
    return row;
  });
  element("results").prepend(...rows);
  if (!element("load").hidden) loadModel({ wanted: true });
}

async function fillRow(row, file) {
  const captioner = await model;
  if (!row.isConnected) return;
  showCaption(row, "Looking at the photo…", "note");
  try {
    const { text, sentence, confidence, keywords, preview } = await captioner.caption(file, {
      previewSide: PREVIEW_SIDE,
    });
    const canvas = row.querySelector("canvas");
    [canvas.width, canvas.height] = [preview.width, preview.height];
    canvas.getContext("2d").drawImage(preview, 0, 0);
    preview.close();
    const line = {
      image: file.name,
      caption: sentence ?? text,
      confidence: confidence?.toFixed(4) ?? "",
      ...(keywords && { keywords: keywords.join(", ") }),
    };
    captions.set(row, line);
    showCaption(row, line.caption);
    row.querySelector(".keywords").textContent = line.keywords ?? "";
    if (confidence !== null) {
      row.querySelector(".confidence").textContent = `Confidence ${Math.round(100 * confidence)}%`;
    }
    row.querySelector(".copy").hidden = false;
    offerTable();
  } catch (error) {
    showCaption(row, error.message, "problem");
  }
}

async function copyCaption(row) {
  const button = row.querySelector(".copy");
  try {
    await navigator.clipboard.writeText(captions.get(row).caption);
    button.textContent = "Copied";
  } catch {
    // Over plain http there is no clipboard object.
    getSelection().selectAllChildren(row.querySelector(".caption"));
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function removeRow(row) {
  const neighbour = row.nextElementSibling ?? row.previousElementSibling;
  (neighbour?.querySelector(".remove") ?? element("choose")).focus({ preventScroll: true });
  row.remove();
  offerTable();
}

const tableLines = () => [...element("results").children].flatMap((row) => captions.get(row) ?? []);

function offerTable() {
  element("save").hidden = !tableLines().length;
}

// The apostrophe keeps a spreadsheet from running the text as a formula.
function cell(text) {
  const guarded = /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return /[",;\t\n\r]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

function saveTable() {
  const lines = tableLines();
  const rows = [Object.keys(lines[0]), ...lines.map(Object.values)];
  const text = rows.map((cells) => `${cells.map(cell).join(",")}\n`).join("");
  const table = new Blob(["\ufeff", text], { type: "text/csv" }); // Excel needs the mark for UTF-8.
  const link = document.createElement("a");
  Object.assign(link, { href: URL.createObjectURL(table), download: "captions.csv" }).click();
}

function receive(event, transfer) {
  event.preventDefault();
  if (transfer.files.length) {
    addPhotos(transfer.files);
    return;
  }
  const row = newRow();
  showCaption(row, "That was text or a link. Copy or drag the photo itself.", "problem");
  element("results").prepend(row);
}

element("load").addEventListener("click", () => loadModel({ wanted: true }));
element("save").addEventListener("click", saveTable);
element("choose").addEventListener("click", () => element("files").click());
element("files").addEventListener("change", ({ target }) => {
  addPhotos(target.files);
  target.value = ""; // or choosing the same photo again would do nothing
});
document.addEventListener("paste", (event) => receive(event, event.clipboardData));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  receive(event, event.dataTransfer);
});

if (location.protocol === "file:") {
  showStatus(
    "Browsers run the model only from a web server. In this folder, run “python -m http.server”, " +
      "then open http://localhost:8000.",
    { problem: true },
  );
} else {
  loadModel({ wanted: false });
}
