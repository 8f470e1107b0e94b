// Which way up a photo is, read as Pillow reads it: from its EXIF tag, or else from its XMP.
// Browsers read no XMP, and differ on EXIF, so the tag is taken out and we do the turning.

const ORIENTATION_TAG = 0x0112;
const SHORT_TYPE = 3;
const START_OF_SCAN = 0xda;
const MAX_CHUNKS = 100_000;

// Each format is a row of chunks. `length` gives 0 where those of interest end.
const FORMATS = [
  {
    signature: [0, "\xff\xd8"],
    firstChunk: 2,
    length: (view, at) => (view.getUint8(at + 1) === START_OF_SCAN ? 0 : 2 + view.getUint16(at + 2)),
    exifMark: [4, "Exif\0\0"],
    xmpMark: [4, "http://ns.adobe.com/xap/1.0/\0"],
    header: 4,
  },
  {
    signature: [1, "PNG"],
    firstChunk: 8,
    length: (view, at) => 12 + view.getUint32(at),
    exifMark: [4, "eXIf"],
    xmpMark: [4, "iTXtXML:com.adobe.xmp"],
    header: 8,
    hasChecksums: true,
  },
  {
    signature: [8, "WEBP"],
    firstChunk: 12,
    length: (view, at) => 8 + 2 * Math.ceil(view.getUint32(at + 4, true) / 2),
    exifMark: [0, "EXIF"],
    xmpMark: [0, "XMP "],
    header: 8,
  },
];

/** `{ blob, orientation }`: a file to decode, and the turn that is still to be made after that. */
export async function takeOrientation(file) {
  const head = new DataView(await file.slice(0, 12).arrayBuffer());
  const format = FORMATS.find(({ signature }) => has(head, 0, signature));
  if (!format) return { blob: file, orientation: 1 };
  const view = new DataView(await file.arrayBuffer());
  const exif = unlessBroken(() => findChunk(view, format, format.exifMark));
  const tagged = exif && unlessBroken(() => resetOrientation(view, exif.start + format.header));
  if (tagged === null) {
    const xmp = unlessBroken(() => findChunk(view, format, format.xmpMark));
    return { blob: file, orientation: xmp ? xmpOrientation(view.buffer.slice(xmp.start, xmp.end)) : 1 };
  }
  // A chunk that has a checksum is left out instead of changed.
  const parts = format.hasChecksums ? [file.slice(0, exif.start), file.slice(exif.end)] : [view];
  return { blob: new Blob(parts), orientation: tagged };
}

/** Null if reading runs past the end of the file. Viewers pass over broken metadata too. */
function unlessBroken(read) {
  try {
    return read();
  } catch (error) {
    if (error instanceof RangeError) return null;
    throw error;
  }
}

function findChunk(view, format, mark) {
  let start = format.firstChunk;
  for (let seen = 0; seen < MAX_CHUNKS && start < view.byteLength; seen++) {
    const end = start + format.length(view, start);
    if (end === start) break;
    if (has(view, start, mark)) return { start, end };
    start = end;
  }
  return null;
}

/** Sets the tag to upright, and returns what it was, or null if there is none. */
function resetOrientation(view, exif) {
  const start = has(view, exif, [0, "Exif\0\0"]) ? exif + 6 : exif;
  const little = has(view, start, [0, "II"]);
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
  return null;
}

function xmpOrientation(packet) {
  const found = /tiff:Orientation(?:="|>)(\d)/.exec(new TextDecoder().decode(packet));
  return Number(found?.[1] ?? 1);
}

/** Whether `text` stands `offset` bytes after `start`. */
const has = (view, start, [offset, text]) =>
  start + offset + text.length <= view.byteLength &&
  [...text].every((letter, index) => view.getUint8(start + offset + index) === letter.charCodeAt(0));
