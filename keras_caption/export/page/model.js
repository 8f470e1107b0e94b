// An exported bundle under LiteRT.js: the counterpart of caption.py.

import { Tensor, loadAndCompile, loadLiteRt, supportsFeature } from "./litert/core.js";
import { connectionFailure, fetchFiles, fetchMetadata, missingSize, siteFailure } from "./download.js";
import { openPhoto } from "./photo.js";
import { squarePixels } from "./resize.js";
import { describe, tokenBytes } from "./text.js";

const FORMAT_VERSION = 4;
const TOKENS = "tokens.txt";

/** `open`, `download` and `compile` come first, in that order. */
export class Model {
  #metadata;
  #runtime;
  #modelFiles;
  #contents;
  #tokenBytes;
  #compiled = new Map();

  static async open() {
    const metadata = await fetchMetadata();
    if (metadata.format_version !== FORMAT_VERSION) {
      throw siteFailure("metadata.json is of another version. Keep the exported files together.");
    }
    const build = (await supportsFeature("relaxedSimd")) ? "internal" : "compat_internal";
    return new Model(metadata, `litert/litert_wasm_${build}`);
  }

  constructor(metadata, runtime) {
    this.#metadata = metadata;
    this.#runtime = runtime;
    this.#modelFiles = new Set(["encode", "search"].map((signature) => fileOf(metadata, signature)));
  }

  get #fileNames() {
    return [TOKENS, `${this.#runtime}.wasm`, ...this.#modelFiles];
  }

  downloadSize() {
    return missingSize(this.#fileNames, this.#metadata);
  }

  async download(onProgress) {
    this.#contents = await fetchFiles(this.#fileNames, this.#metadata, onProgress);
    self.Module = { wasmBinary: this.#contents.get(`${this.#runtime}.wasm`) };
    await loadLiteRt(new URL(`${this.#runtime}.js`, import.meta.url).href).catch((error) => {
      throw connectionFailure(`LiteRT.js did not start (${error.message}).`);
    });
  }

  async compile() {
    this.#tokenBytes = tokenBytes(new TextDecoder().decode(this.#contents.get(TOKENS)));
    for (const name of this.#modelFiles) {
      this.#compiled.set(name, await loadAndCompile(this.#contents.get(name), { accelerator: "wasm" }));
    }
    this.#contents.clear(); // The runtime has its own copy.
  }

  async caption(source, previewSide) {
    const photo = await openPhoto(source, this.#metadata.max_pixels);
    try {
      const pixels = Float32Array.from(squarePixels(photo, this.#metadata.image_size));
      const outputs = await this.#run("search", await this.#run("encode", { pixels }));
      const caption = describe(outputs, this.#tokenBytes, this.#metadata);
      return previewSide ? { ...caption, preview: photo.preview(previewSide) } : caption;
    } finally {
      photo.close();
    }
  }

  /** Flat typed arrays by name, in and out. LiteRT.js frees no tensor by itself. */
  async #run(signature, arrays) {
    const model = this.#compiled.get(fileOf(this.#metadata, signature));
    const inputs = mapValues(
      this.#metadata.signatures[signature].inputs,
      ({ shape }, name) => new Tensor(arrays[name], shape),
    );
    let outputs = {};
    try {
      outputs = await model.run(signature, inputs);
      return mapValues(outputs, (tensor) => tensor.toTypedArray().slice());
    } finally {
      for (const tensor of [inputs, outputs].flatMap(Object.values)) tensor.delete();
    }
  }
}

const fileOf = (metadata, signature) => metadata.signatures[signature].file;

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));
