// Fetching an export's files, each checked against the size and hash in metadata.json.

const PAUSES_MS = [500, 2000]; // before the second attempt, and the third
const CARRIAGE_RETURN = 13;

export const fetchMetadata = () =>
  fetchChecked("metadata.json", (bytes) => JSON.parse(new TextDecoder().decode(bytes)));

/** Taken from the metadata, as a server that compresses states other sizes. */
export function totalSize(names, metadata) {
  const parts = names.flatMap((name) => partsOf(name, metadata));
  return sum(parts.map((part) => metadata.files?.[part]?.bytes ?? 0));
}

/** A map from each name to its bytes. A file that was published in parts comes back whole. */
export async function fetchFiles(names, metadata, onProgress) {
  const total = totalSize(names, metadata);
  const files = new Map();
  let finished = 0;
  const report = (received) =>
    onProgress({ loaded: finished + received, total: Math.max(finished + received, total) });
  for (const name of names) {
    const contents = [];
    for (const part of partsOf(name, metadata)) {
      contents.push(await fetchChecked(part, (bytes) => verified(part, bytes, metadata), report));
      finished += contents.at(-1).length;
    }
    files.set(name, joined(contents));
  }
  return files;
}

const partsOf = (name, metadata) => metadata.parts?.[name] ?? [name];

async function verified(name, received, metadata) {
  // Git on Windows changes the line ends of text.
  const bytes = name.endsWith(".txt") ? received.filter((byte) => byte !== CARRIAGE_RETURN) : received;
  const expected = metadata.files?.[name];
  if (!expected) return bytes; // The earliest bundles list no files.
  if (bytes.length !== expected.bytes) throw new Error("Its size is wrong.");
  // Browsers offer hashing only over https and on localhost.
  if (crypto.subtle && (await sha256(bytes)) !== expected.sha256) throw new Error("Its hash is wrong.");
  return bytes;
}

async function sha256(bytes) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** What `accept` makes of a file's bytes. If it throws, or the download fails, we try again. */
async function fetchChecked(name, accept, onBytes) {
  // The server is asked whether a cached copy is current, or two exports would be mixed.
  let cache = "no-cache";
  for (const pause of PAUSES_MS) {
    try {
      return await attempt(name, cache, accept, onBytes);
    } catch {
      cache = "reload"; // The cached copy may be the damaged one.
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }
  return attempt(name, cache, accept, onBytes);
}

async function attempt(name, cache, accept, onBytes) {
  const cutOff = () => {
    throw new Error(`The download of ${name} broke off. Check the connection, and try again.`);
  };
  const response = await fetch(new URL(name, import.meta.url), { cache }).catch(cutOff);
  if (response.status === 404) {
    throw new Error(`${name} is missing (404). Keep the exported files together.`);
  }
  if (!response.ok) throw new Error(`The server refused ${name} (${response.status}). Try again later.`);
  const bytes = await read(response.body.getReader(), onBytes).catch(cutOff);
  try {
    return await accept(bytes);
  } catch {
    throw new Error(
      `${name} arrived incomplete or damaged. If that happens again, the site needs publishing anew.`,
    );
  }
}

async function read(reader, onBytes) {
  const chunks = [];
  let received = 0;
  for (let next = await reader.read(); !next.done; next = await reader.read()) {
    chunks.push(next.value);
    received += next.value.length;
    onBytes?.(received);
  }
  return joined(chunks);
}

function joined(chunks) {
  const whole = new Uint8Array(sum(chunks.map((chunk) => chunk.length)));
  let start = 0;
  for (const chunk of chunks) {
    whole.set(chunk, start);
    start += chunk.length;
  }
  return whole;
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
