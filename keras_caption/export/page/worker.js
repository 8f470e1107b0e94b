// Runs the model away from the page's thread. Not a module, as LiteRT.js calls importScripts.
// captioner.js makes one call at a time.
"use strict";

const CANNOT_RUN = "This browser could not start it. Close other tabs, or try another browser.";

let model;

async function openModel() {
  const { Model } = await import("./model.js").catch((error) => {
    throw Object.assign(new Error("Check your connection, and try again.", { cause: error.message }), { isForVisitor: true });
  });
  return Model.open();
}

const actions = {
  downloadSize: async () => (await openModel()).downloadSize(),
  async download(input, onProgress) {
    model = await openModel();
    await model.download(onProgress);
  },
  compile: () => model.compile(),
  caption: ({ photo, previewSide }) => model.caption(photo, previewSide),
};

self.onmessage = async ({ data: { id, name, input } }) => {
  try {
    const result = await actions[name](input, (progress) => self.postMessage({ id, progress }));
    self.postMessage({ id, result });
  } catch (error) {
    const message = error.message ?? String(error);
    const isForVisitor = error.isForVisitor || name === "caption";
    self.postMessage(isForVisitor ? { id, error: message, cause: error.cause } : { id, error: CANNOT_RUN, cause: message });
  }
};
