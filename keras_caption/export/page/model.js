// An exported bundle under LiteRT.js: the counterpart of caption.py.

import { Tensor, loadAndCompile, loadLiteRt, supportsFeature } from "./litert/core.js";
import { openPhoto } from "./photo.js";
import { squarePixels } from "./resize.js";
import { describe, wordPieces } from "./text.js";

const FORMAT_VERSIONS = [1, 2];

export class Model {
  #metadata;
  #pieces;
  #compiled;

  static async load(onProgress) {
    const metadata = await (await get("metadata.json")).json();
    if (!FORMAT_VERSIONS.includes(metadata.format_version)) {
      throw new Error("metadata.json is of another version. Keep the exported files together.");
    }
    const build = (await supportsFeature("relaxedSimd")) ? "internal" : "compat_internal";
    const runtime = `litert/litert_wasm_${build}`;
    const names = new Set(["encode", "search"].map((signature) => fileOf(metadata, signature)));
    const files = await getAll([...names, "vocabulary.txt", `${runtime}.wasm`], metadata, onProgress);
    self.Module = { wasmBinary: files.get(`${runtime}.wasm`) };
    await loadLiteRt(new URL(`${runtime}.js`, import.meta.url).href);
    const compiled = new Map();
    for (const name of names) {
      compiled.set(name, await loadAndCompile(files.get(name), { accelerator: "wasm" }));
    }
    const vocabulary = new TextDecoder().decode(files.get("vocabulary.txt"));
    return new Model(metadata, wordPieces(vocabulary, metadata), compiled);
  }

  constructor(metadata, pieces, compiled) {
    [this.#metadata, this.#pieces, this.#compiled] = [metadata, pieces, compiled];
  }

  async caption(source, previewSide) {
    const photo = await openPhoto(source, this.#metadata.max_pixels);
    try {
      const pixels = Float32Array.from(squarePixels(photo, this.#metadata.image_size));
      const outputs = await this.#run("search", await this.#run("encode", { pixels }));
      const caption = describe(outputs, this.#pieces, this.#metadata);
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

const fileOf = (metadata, signature) => metadata.signatures[signature].file ?? metadata.model;

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));

/** The server is always asked whether a cached copy is current, or a new export would be mixed in. */
async function get(name) {
  const url = new URL(name, import.meta.url);
  const response = await fetch(url, { cache: "no-cache" }).catch(() => {
    throw new Error(`${name} could not be fetched. Check the connection, and reload the page.`);
  });
  if (!response.ok) {
    throw new Error(`${name} is missing (${response.status}). Keep the exported files together.`);
  }
  return response;
}

/** Each name's bytes. Sizes come from the metadata, as a server that compresses states others. */
async function getAll(names, metadata, onProgress) {
  const responses = await Promise.all(names.map(get));
  const sizes = names.map(
    (name, index) =>
      metadata.files?.[name]?.bytes ?? Number(responses[index].headers.get("Content-Length")),
  );
  const total = sizes.reduce((sum, size) => sum + size);
  let loaded = 0;
  const read = async (response, index) => {
    const counter = new TransformStream({
      transform(chunk, next) {
        loaded += chunk.length;
        onProgress({ loaded, total: Math.max(loaded, total) });
        next.enqueue(chunk);
      },
    });
    const content = await new Response(response.body.pipeThrough(counter)).arrayBuffer();
    return [names[index], new Uint8Array(content)];
  };
  return new Map(await Promise.all(responses.map(read)));
}
