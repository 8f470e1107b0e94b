// The downloaded bytes that this browser keeps, by their file's hash. They are stored in pieces as
// they arrive, so a download carries on after a break, a reload or a closed tab.
//
// Keeping is only a shortcut. Over plain http, in a private window or on a full disk, it does nothing.

const FOLDER = new URL("kept/", import.meta.url).href;

async function withCache(use, otherwise) {
  try {
    return await use(await caches.open(`keras-caption model ${FOLDER}`));
  } catch {
    return otherwise;
  }
}

async function pieces(cache) {
  return (await cache.keys()).map((request) => {
    const [hash, start, end] = request.url.slice(FOLDER.length).split("-");
    return { request, hash, start: Number(start), end: Number(end) };
  });
}

/** The pieces that follow each other from a file's first byte. Two tabs may have cut it differently. */
async function beginning(cache, hash) {
  const chain = [];
  for (const piece of (await pieces(cache)).filter((each) => each.hash === hash).sort((a, b) => a.start - b.start)) {
    const reached = chain.at(-1)?.end ?? 0;
    if (piece.start <= reached && piece.end > reached) chain.push({ ...piece, overlap: reached - piece.start });
  }
  return chain;
}

export const keptSize = (hash) => withCache(async (cache) => (await beginning(cache, hash)).at(-1)?.end ?? 0, 0);

/** As much of the file's beginning as is kept, in chunks. */
export const keptChunks = (hash) =>
  withCache(async (cache) => {
    const read = async ({ request, overlap }) => new Uint8Array(await (await cache.match(request)).arrayBuffer(), overlap);
    return Promise.all((await beginning(cache, hash)).map(read));
  }, []);

export const keep = (hash, start, bytes) =>
  withCache((cache) => cache.put(`${FOLDER}${hash}-${start}-${start + bytes.length}`, new Response(bytes)));

export const forget = (isUnwanted) =>
  withCache(async (cache) => {
    for (const { request, hash } of await pieces(cache)) if (isUnwanted(hash)) await cache.delete(request);
  });
