// Fetching an export's files, each checked against the size and hash in metadata.json.

import { forget, keep, keptChunks, keptSize } from "./kept.js";

const PAUSES_MS = [500, 2000]; // after the first attempt that gains nothing, and after the second
const PIECE_BYTES = 2 ** 20;
const CARRIAGE_RETURN = 13;

// The message is for the visitor, and the cause for whoever published the site.
const failure = (message) => (cause) => Object.assign(new Error(message, { cause }), { isForVisitor: true });
export const connectionFailure = failure("The download broke off. Check your connection, and try again.");
export const siteFailure = failure("Something is wrong with this site. Try again later.");

export const fetchMetadata = () =>
  withRetries(async (cache) => {
    const response = await request("metadata.json", { cache });
    return response.json().catch(() => {
      throw siteFailure("metadata.json is incomplete or damaged.");
    });
  });

/** The bytes that are not kept yet. Sizes come from the metadata, as a server may compress. */
export async function missingSize(names, metadata) {
  const files = names.flatMap((name) => partsOf(name, metadata)).map((part) => metadata.files[part]);
  return sum(await Promise.all(files.map(async ({ bytes, sha256 }) => Math.max(0, bytes - (await keptSize(sha256))))));
}

/** A map from each name to its bytes. A file that was published in parts comes back whole. */
export async function fetchFiles(names, metadata, onProgress) {
  const hashes = new Set(Object.values(metadata.files).map((file) => file.sha256));
  await forget((hash) => !hashes.has(hash)); // those of an earlier export
  const total = sum(names.flatMap((name) => partsOf(name, metadata)).map((part) => metadata.files[part].bytes));
  const files = new Map();
  let finished = 0;
  const report = (received) => onProgress({ loaded: Math.min(finished + received, total), total });
  for (const name of names) {
    const contents = [];
    for (const part of partsOf(name, metadata)) {
      contents.push(await new Download(part, metadata.files[part], report).run());
      finished += contents.at(-1).length;
    }
    files.set(name, joined(contents));
  }
  return files;
}

const partsOf = (name, metadata) => metadata.parts?.[name] ?? [name];

/** One file, which carries on from the bytes that it has. */
class Download {
  #name;
  #expected;
  #onBytes;
  #chunks = [];
  #size = 0;

  constructor(name, expected, onBytes) {
    this.#name = name;
    this.#expected = expected;
    this.#onBytes = onBytes;
  }

  async run() {
    for (const chunk of await keptChunks(this.#expected.sha256)) this.#add(chunk);
    return withRetries((cache) => this.#attempt(cache), () => this.#size);
  }

  async #attempt(cache) {
    if (this.#size < this.#expected.bytes) await this.#fetchRest(cache);
    // Git on Windows changes the line ends of text.
    const received = joined(this.#chunks);
    const bytes = this.#name.endsWith(".txt") ? received.filter((byte) => byte !== CARRIAGE_RETURN) : received;
    // Browsers offer hashing only over https and on localhost.
    const isWhole = bytes.length === this.#expected.bytes && (!crypto.subtle || (await sha256(bytes)) === this.#expected.sha256);
    if (isWhole) return bytes;
    await this.#startAgain();
    throw siteFailure(`${this.#name} arrived incomplete or damaged. Publish the exported files together.`);
  }

  async #fetchRest(cache) {
    const response = await request(this.#name, { cache, headers: this.#size ? { Range: `bytes=${this.#size}-` } : {} });
    if (response.status !== 206) await this.#startAgain(); // This server sends only whole files.
    const reader = response.body.getReader();
    const announced = this.#size + Number(response.headers.get("Content-Length"));
    let [keptBytes, keptCount] = [this.#size, this.#chunks.length];
    const keepNew = async () => {
      await keep(this.#expected.sha256, keptBytes, joined(this.#chunks.slice(keptCount)));
      [keptBytes, keptCount] = [this.#size, this.#chunks.length];
    };
    try {
      for (let next = await reader.read(); !next.done; next = await reader.read()) {
        this.#add(next.value);
        if (this.#size - keptBytes >= PIECE_BYTES) await keepNew();
      }
      if (this.#size < Math.min(announced, this.#expected.bytes)) throw new Error(); // Firefox may take a break for the end.
    } catch {
      throw connectionFailure(`The download of ${this.#name} broke off.`);
    } finally {
      if (this.#size > keptBytes) await keepNew();
    }
  }

  #add(chunk) {
    this.#chunks.push(chunk);
    this.#size += chunk.length;
    this.#onBytes(this.#size);
  }

  async #startAgain() {
    [this.#chunks, this.#size] = [[], 0];
    await forget((hash) => hash === this.#expected.sha256);
  }
}

/** An attempt that gets further than any before it, by `progress`, is not counted. */
async function withRetries(attempt, progress = () => 0) {
  // The server is asked whether a cached copy is current, or two exports would be mixed.
  let cache = "no-cache";
  let pauses = [...PAUSES_MS];
  for (let furthest = progress(); ; furthest = Math.max(furthest, progress())) {
    try {
      return await attempt(cache);
    } catch (error) {
      if (progress() > furthest) pauses = [...PAUSES_MS];
      if (!pauses.length) throw error;
      cache = "reload"; // The cached copy may be the damaged one.
      await new Promise((resolve) => setTimeout(resolve, pauses.shift()));
    }
  }
}

async function request(name, options) {
  const response = await fetch(new URL(name, import.meta.url), options).catch(() => {
    throw connectionFailure(`${name} could not be fetched.`);
  });
  if (!response.ok) throw siteFailure(`The server answered ${response.status} for ${name}.`);
  return response;
}

async function sha256(bytes) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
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
