// The page around captioner.js. Not a module itself, so that it also runs from a file: address,
// where it can say why nothing else does.
"use strict";

const PREVIEW_SIDE = 352;
const element = (id) => document.getElementById(id);

const loading = loadCaptioner();
loading.catch(() => {}); // It is shown in the status line.
let queue = Promise.resolve();

async function loadCaptioner() {
  const status = element("status");
  const progress = element("progress");
  status.textContent = "Loading the model…";
  progress.hidden = false;
  try {
    if (location.protocol === "file:") {
      throw new Error(
        "Browsers run it only from a web server. In this folder, run “python -m http.server”, " +
          "then open http://localhost:8000.",
      );
    }
    const { Captioner } = await import("./captioner.js");
    const captioner = await Captioner.load({
      onProgress({ loaded, total }) {
        progress.value = loaded / total;
        progress.title = `${(loaded / 1e6).toFixed(0)} of ${(total / 1e6).toFixed(0)} MB`;
      },
    });
    status.textContent = "The model is ready.";
    return captioner;
  } catch (error) {
    status.textContent = `The model could not be loaded. ${error.message}`;
    status.className = "problem";
    throw new Error("There is no caption, as the model could not be loaded.");
  } finally {
    progress.hidden = true;
  }
}

/** Photos are taken one at a time, so that a hundred need no more memory than one. */
function addPhotos(files) {
  const rows = [...files].map((file) => {
    const row = element("result").content.firstElementChild.cloneNode(true);
    row.querySelector(".name").textContent = file.name;
    queue = queue.then(() => fillRow(row, file));
    return row;
  });
  element("results").prepend(...rows);
}

async function fillRow(row, file) {
  const caption = row.querySelector(".caption");
  try {
    const captioner = await loading;
    caption.textContent = "Looking at the photo…";
    const found = await captioner.caption(file, { previewSide: PREVIEW_SIDE });
    const canvas = row.querySelector("canvas");
    [canvas.width, canvas.height] = [found.preview.width, found.preview.height];
    canvas.getContext("2d").drawImage(found.preview, 0, 0);
    found.preview.close();
    caption.textContent = found.sentence ?? found.text;
    caption.className = "caption";
    if (found.confidence !== null) {
      const percent = Math.round(100 * found.confidence);
      row.querySelector(".confidence").textContent = `Confidence ${percent}%`;
    }
  } catch (error) {
    caption.textContent = error.message;
    caption.className = "caption problem";
  }
}

function receive(event, transfer) {
  event.preventDefault();
  if (transfer.files.length) {
    addPhotos(transfer.files);
    return;
  }
  const row = element("result").content.firstElementChild.cloneNode(true);
  const caption = row.querySelector(".caption");
  caption.textContent = "That was text or a link. Copy or drag the photo itself.";
  caption.className = "caption problem";
  element("results").prepend(row);
}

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
