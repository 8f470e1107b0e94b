// Runs the model away from the page's thread. Not a module, as LiteRT.js calls importScripts.
"use strict";

let model;
let queue = Promise.resolve();

const actions = {
  async load(input, onProgress) {
    const { Model } = await import("./model.js");
    model = await Model.load(onProgress);
  },
  caption: ({ photo, previewSide }) => model.caption(photo, previewSide),
};

self.onmessage = ({ data: { id, name, input } }) => {
  queue = queue.then(async () => {
    try {
      const result = await actions[name](input, (progress) => self.postMessage({ id, progress }));
      self.postMessage({ id, result });
    } catch (error) {
      self.postMessage({ id, error: error.message ?? String(error) });
    }
  });
};
