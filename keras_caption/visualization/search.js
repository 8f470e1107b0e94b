// What the pages with a gallery share: how a search matches, and where the view goes after one.
"use strict";

const SPACED_LETTER = "[\\p{sc=Latin}\\p{sc=Cyrillic}\\p{sc=Greek}]";

/** Text without its case, accents and punctuation, as `matcher` takes it. */
function searchable(text) {
  const bare = text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").normalize("NFC");
  // Through both cases, so that "ß" is "ss" and "ς" is "σ".
  return bare.toLowerCase().toUpperCase().replace(/[\p{P}\s]+/gu, " ");
}

/**
 * A function that says whether a searchable text has every term of `query`.
 *
 * In Latin, Cyrillic and Greek a term must start a word: "man" finds "man's" but not "woman".
 * Other scripts join words, or put articles in front of them, so there it may be anywhere.
 */
function matcher(query) {
  const spaced = new RegExp(`^${SPACED_LETTER}`, "u");
  const patterns = query.split(/\s+/).map((typed) => {
    const term = searchable(typed).trim();
    const start = spaced.test(term) ? `(?<!${SPACED_LETTER})` : "";
    return new RegExp(start + term.replace(/[$+^|]/g, "\\$&"), "u");
  });
  return (text) => patterns.every((pattern) => pattern.test(text));
}

/** Scrolls back, if need be, until the gallery begins just under the sticky controls. */
function scrollToFirstResult(gallery, controls) {
  const hidden = controls.offsetHeight - gallery.getBoundingClientRect().top;
  if (hidden > 0) scrollBy(0, -hidden);
}
