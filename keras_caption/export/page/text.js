// From the search's outputs to a caption.

/** What each token id adds to a caption, with its leading space. */
export function wordPieces(vocabulary, metadata) {
  const tokens = vocabulary.split("\n").slice(0, -1);
  const pieces = tokens.map((token) => ` ${token}`);
  for (const id of metadata.no_space_before) pieces[id] = tokens[id].replace(/^##/, "");
  for (const id of Object.values(metadata.special_ids)) pieces[id] = "";
  return pieces;
}

/** The best beam. `outputs` are flat arrays, in which it comes first. */
export function describe(outputs, pieces, metadata) {
  const { tokens, scores, confidence, keywords, sentence_tokens: spelled } = outputs;
  const best = (ids) => ids.slice(0, tokens.length / scores.length);
  return {
    text: join(best(tokens), pieces),
    score: scores[0],
    confidence: confidence?.[0] ?? null,
    sentence: spelled ? join(best(spelled), metadata.sentence_pieces) : null,
    keywords: keywords ? Array.from(keywords, (id) => pieces[id].trim()).filter(Boolean) : null,
  };
}

const join = (ids, pieces) => Array.from(ids, (id) => pieces[id]).join("").trim();
