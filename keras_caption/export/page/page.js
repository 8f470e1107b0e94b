// The page around captioner.js. Not a module itself, so that it also runs from a file: address,
// where it can say why nothing else does.
"use strict";

const PREVIEW_SIDE = 352;
const UNASKED_BYTES = 20e6; // A larger download waits for the visitor, who may pay for data.
const NO_PHOTO = "This file is damaged, or is not a photo that this browser can read. Save it as JPEG or PNG.";

const megabytes = (bytes) => Math.ceil(bytes / 1e6);

let failedLoads = 0;
let isLoaded = false;
let modelLoaded;
const model = new Promise((resolve) => (modelLoaded = resolve));
// Photos are taken one at a time, so that a hundred need no more memory than one.
let checking = Promise.resolve();
let captioning = Promise.resolve();
let hasPhoto = false;
let wantsTable = false;

function showStatus(text, { problem = false, button = "" } = {}) {
  element("status").textContent = text;
  element("status").className = problem ? "problem" : "";
  element("load").textContent = button;
  element("load").hidden = !button;
}

/** Without `wanted`, a large download is only offered, unless a photo is waiting for it. */
async function loadModel({ wanted }) {
  const progress = element("progress");
  showStatus("Loading the model…");
  try {
    const { Captioner } = await importCaptioner();
    const size = await Captioner.downloadSize();
    if (!wanted && size > UNASKED_BYTES && !hasPhoto) {
      showStatus(`Your first photo starts a download of ${megabytes(size)} MB.`, { button: "Download now" });
      return;
    }
    if (size) showStatus(`Downloading the model (${megabytes(size)} MB)…`);
    progress.hidden = !size;
    modelLoaded(await Captioner.load({ onProgress: ({ loaded, total }) => (progress.value = loaded / total) }));
    isLoaded = true;
    showStatus("The model is ready.");
    navigator.serviceWorker?.register("offline.js").catch(console.warn);
  } catch (error) {
    failedLoads++;
    console.error(error.cause ?? error); // for whoever published the site
    showStatus(`The model could not be loaded. ${error.message}`, { problem: true, button: "Try again" });
  } finally {
    progress.hidden = true;
  }
}

/** A browser remembers that an import failed, so each new attempt has an address of its own. */
function importCaptioner() {
  return import(`./captioner.js${failedLoads ? `?attempt=${failedLoads}` : ""}`).catch((cause) => {
    throw new Error("Check your connection, and try again.", { cause });
  });
}

function addPhotos(files, nameOf = (file) => file.name) {
  files = [...files];
  addRows(files.map(nameOf)).forEach((row, place) => {
    checking = checking.then(() => check(row, files[place])).then(update);
  });
  update();
}

/** Only a real photo is worth the download. */
async function check(row, file) {
  try {
    if (!isLoaded) (await createImageBitmap(file)).close();
  } catch {
    return row.fail(NO_PHOTO);
  }
  hasPhoto = true;
  const enqueue = () => (captioning = captioning.then(() => caption(row, file)).then(update));
  row.item.addEventListener("restored", enqueue); // Its turn may have passed while it was removed.
  enqueue();
  if (!element("load").hidden) loadModel({ wanted: true });
}

async function caption(row, file) {
  const captioner = await model;
  if (row.isRemoved || !row.isWaiting) return;
  row.say("Looking at the photo…", "note");
  try {
    const { text, sentence, confidence, keywords, preview } = await captioner.caption(file, {
      previewSide: PREVIEW_SIDE,
    });
    const line = {
      image: row.name,
      caption: sentence ?? text,
      confidence: confidence?.toFixed(4) ?? "",
      ...(keywords && { keywords: keywords.join(", ") }),
    };
    row.finish(line, asJpeg(preview));
  } catch (error) {
    row.fail(error.message);
  }
}

function asJpeg(bitmap) {
  const canvas = Object.assign(document.createElement("canvas"), { width: bitmap.width, height: bitmap.height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  bitmap.close();
  return canvas.toDataURL("image/jpeg", 0.7);
}

/** A table that is asked for during a batch is saved at its end, so it lacks no photo. */
function update() {
  const waiting = waitingRows().length;
  if (wantsTable && !waiting) {
    wantsTable = false;
    if (finishedRows().length) saveTable();
  }
  element("save").hidden = !finishedRows().length;
  element("save").disabled = wantsTable;
  element("save").textContent = wantsTable ? `Saving after ${waiting} more…` : "Save as a table";
  storeRows();
}

/** Browsers call every picture from the clipboard image.png. */
function pastedName(file, place) {
  const [, suffix] = file.name.match(/^image(\.\w+)$/) ?? [];
  const numbers = rows.map((row) => Number(row.name.match(/^pasted-(\d+)\./)?.[1] ?? 0));
  return suffix ? `pasted-${Math.max(0, ...numbers) + 1 + place}${suffix}` : file.name;
}

function receive(event, transfer, nameOf) {
  event.preventDefault();
  if (transfer.files.length) addPhotos(transfer.files, nameOf);
  else addRows([""])[0].fail("That was text or a link. Copy or drag the photo itself.");
}

element("load").addEventListener("click", () => loadModel({ wanted: true }));
element("save").addEventListener("click", () => {
  wantsTable = true;
  update();
});
element("results").addEventListener("removed", update);
element("results").addEventListener("restored", update);
element("choose").addEventListener("click", () => element("files").click());
element("files").addEventListener("change", ({ target }) => {
  addPhotos(target.files);
  target.value = ""; // or choosing the same photo again would do nothing
});
document.addEventListener("paste", (event) => receive(event, event.clipboardData, pastedName));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  receive(event, event.dataTransfer);
});
addEventListener("beforeunload", (event) => {
  if (waitingRows().length || finishedRows().some((row) => !row.isSaved)) event.preventDefault();
});

restoreRows();
update();
if (location.protocol === "file:") {
  showStatus(
    "Browsers run the model only from a web server. In this folder, run “python -m http.server”, " +
      "then open http://localhost:8000.",
    { problem: true },
  );
} else {
  loadModel({ wanted: false });
}
