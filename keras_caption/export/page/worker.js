// Runs the model away from the page's thread. Not a module, as LiteRT.js calls importScripts.
// captioner.js makes one call at a time.
"use strict";

let model;

async function openModel() {
  const { Model } = await import("./model.js").catch(() => {
    throw new Error("A script could not be fetched. Check the connection, and try again.");
  });
  return Model.open();
}

const actions = {
  downloadSize: async () => (await openModel()).downloadSize,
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
    self.postMessage({ id, error: error.message ?? String(error) });
  }
};
