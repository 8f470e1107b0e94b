// Every browser turns a JPEG by its EXIF tag, but only some turn a PNG or a WebP. For those two,
// the tag is taken out of the file, and we do the turning.

const ORIENTATION_TAG = 0x0112;
const SHORT_TYPE = 3;
const MAX_CHUNKS = 100_000;

/** `{ blob, orientation }`: a file to decode, and the turn that is still to be made after that. */
export async function takeOrientation(file) {
  const untouched = { blob: file, orientation: 1 };
  const head = new DataView(await file.slice(0, 12).arrayBuffer());
  const isPng = has(head, 1, "PNG");
  if (!isPng && !has(head, 8, "WEBP")) return untouched;
  const buffer = await file.arrayBuffer();
  const view = new DataView(buffer);
  try {
    const chunk = isPng ? pngChunk(view) : webpChunk(view);
    if (!chunk) return untouched;
    const orientation = resetOrientation(view, chunk.start + 8);
    // A PNG chunk has a checksum, so it is left out instead of changed.
    const parts = isPng ? [buffer.slice(0, chunk.start), buffer.slice(chunk.end)] : [buffer];
    return { blob: new Blob(parts), orientation };
  } catch (error) {
    if (error instanceof RangeError) return untouched; // Viewers pass over broken EXIF data too.
    throw error;
  }
}

const pngChunk = (view) =>
  findChunk(
    view,
    8,
    (start) => has(view, start + 4, "eXIf"),
    (start) => 12 + view.getUint32(start),
  );

const webpChunk = (view) =>
  findChunk(
    view,
    12,
    (start) => has(view, start, "EXIF"),
    (start) => 8 + 2 * Math.ceil(view.getUint32(start + 4, true) / 2),
  );

function findChunk(view, start, isWanted, lengthAt) {
  for (let seen = 0; seen < MAX_CHUNKS && start < view.byteLength; seen++) {
    const end = start + lengthAt(start);
    if (isWanted(start)) return { start, end };
    start = end;
  }
  return null;
}

/** Sets the tag to upright, and returns what it was. */
function resetOrientation(view, exif) {
  const start = has(view, exif, "Exif\0\0") ? exif + 6 : exif;
  const little = has(view, start, "II");
  const directory = start + view.getUint32(start + 4, little);
  for (let index = 0; index < view.getUint16(directory, little); index++) {
    const entry = directory + 2 + 12 * index;
    if (view.getUint16(entry, little) === ORIENTATION_TAG) {
      const type = view.getUint16(entry + 2, little) === SHORT_TYPE ? "Uint16" : "Uint32";
      const orientation = view[`get${type}`](entry + 8, little);
      view[`set${type}`](entry + 8, 1, little);
      return orientation;
    }
  }
  return 1;
}

const has = (view, start, text) =>
  start + text.length <= view.byteLength &&
  [...text].every((letter, index) => view.getUint8(start + index) === letter.charCodeAt(0));
