// Decoding a photo as Python does: upright, on white, and without colour management.

import { takeOrientation } from "./orientation.js";

// By EXIF orientation: where the stored x axis points when upright, then where the y axis does.
const AXES = {
  1: [1, 0, 0, 1],
  2: [-1, 0, 0, 1],
  3: [-1, 0, 0, -1],
  4: [1, 0, 0, -1],
  5: [0, 1, 1, 0],
  6: [0, 1, -1, 0],
  7: [0, -1, -1, 0],
  8: [0, -1, 1, 0],
};
const LONGEST_SIDE = 32767; // of a canvas
const UNREADABLE =
  "This file is damaged, or is not a photo that this browser can read. Save it as JPEG or PNG.";

/** `source` is a Blob or an ImageBitmap. The caller closes the result. */
export async function openPhoto(source, maxPixels) {
  const photo = source instanceof Blob ? await decode(source) : new Photo(source, 1);
  const { width, height } = photo;
  if (width * height > maxPixels || Math.max(width, height) > LONGEST_SIDE) {
    photo.close();
    throw new Error(`This photo is too large, at ${width} × ${height} pixels. Scale it down.`);
  }
  return photo;
}

async function decode(file) {
  try {
    const { blob, orientation } = await takeOrientation(file);
    return new Photo(await createImageBitmap(blob, { colorSpaceConversion: "none" }), orientation);
  } catch {
    throw new Error(UNREADABLE);
  }
}

class Photo {
  #bitmap;
  #axes;

  constructor(bitmap, orientation) {
    this.#bitmap = bitmap;
    this.#axes = AXES[orientation] ?? AXES[1];
    const onItsSide = this.#axes[0] === 0;
    this.width = onItsSide ? bitmap.height : bitmap.width;
    this.height = onItsSide ? bitmap.width : bitmap.height;
  }

  /** RGBA bytes of `count` whole rows. */
  rows(top, count) {
    return this.#draw(this.width, count, 1, top).getImageData(0, 0, this.width, count).data;
  }

  preview(side) {
    const scale = Math.min(1, side / Math.max(this.width, this.height));
    const [width, height] = [this.width, this.height].map((length) => Math.ceil(length * scale));
    return this.#draw(width, height, scale, 0).canvas.transferToImageBitmap();
  }

  close() {
    this.#bitmap.close();
  }

  #draw(width, height, scale, top) {
    const canvas = new OffscreenCanvas(width, height);
    const context = canvas.getContext("2d", { willReadFrequently: true });
    context.fillStyle = "white";
    context.fillRect(0, 0, width, height);
    context.imageSmoothingEnabled = scale < 1;
    context.imageSmoothingQuality = "high";
    context.scale(scale, scale);
    context.transform(...this.#axes, this.width / 2, this.height / 2 - top);
    context.drawImage(this.#bitmap, -this.#bitmap.width / 2, -this.#bitmap.height / 2);
    return context;
  }
}
