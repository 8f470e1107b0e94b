// Captions photos inside the browser, with the model beside this file.
//
//   import { Captioner } from "./captioner.js";
//   const captioner = await Captioner.load();
//   const { text } = await captioner.caption(file);

export class Captioner {
  #worker = new Worker(new URL("worker.js", import.meta.url));
  #calls = new Map();
  #nextId = 0;
  #ended = null;

  /** Fetches the model. `onProgress` is called with `{ loaded, total }`, in bytes. */
  static async load({ onProgress } = {}) {
    const captioner = new Captioner();
    try {
      await captioner.#call("load", {}, onProgress);
    } catch (error) {
      captioner.close();
      throw error;
    }
    return captioner;
  }

  constructor() {
    this.#worker.onmessage = ({ data: { id, progress, result, error } }) => {
      const call = this.#calls.get(id);
      if (progress) return call?.onProgress?.(progress);
      this.#calls.delete(id);
      return error === undefined ? call?.resolve(result) : call?.reject(new Error(error));
    };
    this.#worker.onerror = ({ message }) =>
      this.#end(message ?? "worker.js could not be started. Keep the exported files together.");
  }

  /**
   * The best caption of a File or Blob, or of an image, canvas or video element.
   *
   * Gives `{ text, score, confidence, sentence }`; the last two are null in an export without them.
   * With `previewSide`, it adds `preview`: an upright ImageBitmap that is no wider or higher.
   */
  async caption(photo, { previewSide } = {}) {
    const sendable = photo instanceof Blob ? photo : await createImageBitmap(photo);
    return this.#call("caption", { photo: sendable, previewSide });
  }

  /** Frees the model's memory. */
  close() {
    this.#end("This captioner has been closed.");
  }

  #call(name, input, onProgress) {
    return new Promise((resolve, reject) => {
      if (this.#ended) throw this.#ended;
      const id = this.#nextId++;
      this.#calls.set(id, { resolve, reject, onProgress });
      this.#worker.postMessage({ id, name, input });
    });
  }

  #end(reason) {
    this.#ended = new Error(reason);
    this.#worker.terminate();
    for (const call of this.#calls.values()) call.reject(this.#ended);
    this.#calls.clear();
  }
}
