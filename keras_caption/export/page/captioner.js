// Captions photos inside the browser, with the model beside this file.
//
//   import { Captioner } from "./captioner.js";
//   const captioner = await Captioner.load();
//   const { text } = await captioner.caption(file);

const PATIENCE_MS = 30_000;
const STALLED = "The download has stalled. Check your connection, and try again.";
const NOT_STARTED = "Check your connection, and try again.";
const NO_PICTURE = "There is no picture to caption. Check that the image or video has loaded.";
const OTHER_SITE = "A picture from another site cannot be read. Load it with the crossorigin attribute.";

export class Captioner {
  #worker = new Worker(new URL("worker.js", import.meta.url));
  #calls = new Map();
  #nextId = 0;
  #lastCaption = Promise.resolve();
  #ended = new AbortController();

  /** The bytes that `load` must fetch, which is 0 once the browser has kept them all. */
  static async downloadSize() {
    const captioner = new Captioner();
    return captioner.#fetchingCall("downloadSize").finally(() => captioner.close());
  }

  /**
   * Fetches the model. `onProgress` is called with `{ loaded, total }`, in bytes.
   *
   * After a failure it can be called again, and carries on from the bytes that have arrived.
   */
  static async load({ onProgress } = {}) {
    const captioner = new Captioner();
    try {
      await captioner.#fetchingCall("download", onProgress);
      await captioner.#call("compile");
    } catch (error) {
      captioner.close();
      throw error;
    }
    return captioner;
  }

  constructor() {
    this.#worker.onmessage = ({ data: { id, progress, result, error, cause } }) => {
      const call = this.#calls.get(id);
      if (progress) return call?.onProgress?.(progress);
      this.#calls.delete(id);
      return error === undefined ? call?.resolve(result) : call?.reject(new Error(error, { cause }));
    };
    this.#worker.onerror = (event) => {
      event.preventDefault();
      this.#end(NOT_STARTED, event.message || "worker.js could not be fetched.");
    };
  }

  /**
   * The best caption of a File or Blob, or of an image, canvas or video element as it is now.
   * Calls may overlap. They finish in the order in which they were made, also those that fail.
   *
   * Gives `{ text, score, confidence, sentence, keywords }`; an export that lacks one of the last
   * three gives null for it. With `previewSide`, it adds `preview`: an upright ImageBitmap that is
   * no wider or higher.
   */
  caption(photo, { previewSide } = {}) {
    const taken = photo instanceof Blob ? Promise.resolve(photo) : snapshot(photo, this.#ended.signal);
    taken.catch(() => {}); // A failure is reported in its turn.
    const answer = this.#lastCaption.then(async () =>
      this.#call("caption", { photo: await taken, previewSide }),
    );
    this.#lastCaption = answer.catch(() => {});
    return answer;
  }

  /** Frees the model's memory. Calls that have not finished fail. */
  close() {
    this.#end("This captioner has been closed.");
  }

  /** A call that ends the captioner when nothing has arrived for too long. */
  #fetchingCall(name, onProgress) {
    let timer;
    const restartTimer = () => {
      clearTimeout(timer);
      timer = setTimeout(() => this.#end(STALLED), PATIENCE_MS);
    };
    restartTimer();
    return this.#call(name, {}, (progress) => {
      restartTimer();
      onProgress?.(progress);
    }).finally(() => clearTimeout(timer));
  }

  #call(name, input, onProgress) {
    return new Promise((resolve, reject) => {
      this.#ended.signal.throwIfAborted();
      const id = this.#nextId++;
      this.#worker.postMessage({ id, name, input });
      this.#calls.set(id, { resolve, reject, onProgress });
    });
  }

  #end(reason, cause) {
    this.#ended.abort(new Error(reason, { cause }));
    this.#worker.terminate();
    for (const call of this.#calls.values()) call.reject(this.#ended.signal.reason);
    this.#calls.clear();
  }
}

/** An element's picture in a form that a worker can be sent. An image may still be loading. */
async function snapshot(element, signal) {
  try {
    if (element.complete === false) await loaded(element, signal);
    const bitmap = await createImageBitmap(element, { colorSpaceConversion: "none" });
    return structuredClone(bitmap, { transfer: [bitmap] }); // This fails for another site's.
  } catch (cause) {
    signal.throwIfAborted();
    const isForeign = ["DataCloneError", "SecurityError"].includes(cause.name);
    throw new Error(isForeign ? OTHER_SITE : NO_PICTURE, { cause });
  }
}

/** The wait has an end, as later calls wait behind it. */
function loaded(image, signal) {
  image.loading = "eager"; // A lazy one would wait until it is scrolled to.
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    signal.addEventListener("abort", reject);
    setTimeout(() => reject(new Error("The image did not load in time.")), PATIENCE_MS);
    image.decode().then(resolve, reject).finally(() => signal.removeEventListener("abort", reject));
  });
}
