// From the search's outputs to a caption.

/** What each token id adds to a caption, from the lines of base64 in tokens.txt. */
export function tokenBytes(lines) {
  const bytes = (line) => Array.from(atob(line), (character) => character.charCodeAt(0));
  return lines.split("\n").slice(0, -1).map(bytes);
}

/** The best beam. `outputs` are flat arrays, in which it comes first. */
export function describe(outputs, bytesById, metadata) {
  const { tokens, scores, confidence, keywords, sentence_tokens: spelled } = outputs;
  const best = (ids) => Array.from(ids.slice(0, tokens.length / scores.length));
  const text = (ids) => utf8.decode(Uint8Array.from(ids.flatMap((id) => bytesById[id]))).trim();
  return {
    text: text(best(tokens)),
    score: scores[0],
    confidence: confidence?.[0] ?? null,
    sentence: spelled ? best(spelled).map((id) => metadata.sentence_pieces[id]).join("").trim() : null,
    keywords: keywords ? Array.from(keywords, (id) => text([id])).filter(Boolean) : null,
  };
}

const utf8 = new TextDecoder();
