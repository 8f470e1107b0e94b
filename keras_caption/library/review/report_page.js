// The gallery of `caption --report`. It stores nothing.

const PAGE_SIZE = 60;

const byId = (id) => document.getElementById(id);
const gallery = byId("gallery");
const thumbnails = byId("thumbnails").textContent.split("\n");
const fileName = (path) => path.split("/").at(-1);

const photos = JSON.parse(byId("rows").textContent).map(([name, caption, keywords, confidence, byPerson], index) => {
  return { name, caption, keywords, confidence, byPerson, thumbnail: thumbnails[index] };
});
let matches = [];

function filter() {
  const query = byId("search").value.trim();
  const isFound = matcher(query);
  const wordsOf = (photo) => (photo.words ??= searchable([photo.caption, ...photo.keywords, fileName(photo.name)].join(" ")));
  matches = query ? photos.filter((photo) => isFound(wordsOf(photo))) : photos;
  byId("count").textContent = `${matches.length.toLocaleString("en")} of ${photos.length.toLocaleString("en")} photos`;
  byId("nothing").textContent = query && !matches.length ? `No caption, keyword or file name has “${query}”.` : "";
  gallery.replaceChildren();
  showMore();
}

function showMore() {
  const shown = gallery.childElementCount;
  gallery.append(...matches.slice(shown, shown + PAGE_SIZE).map(cardFor));
  byId("more").hidden = gallery.childElementCount === matches.length;
}

function cardFor({ name, caption, keywords, confidence, byPerson, thumbnail }) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => card.querySelector(selector);
  if (thumbnail) {
    part(".frame").replaceChildren(Object.assign(new Image(), { src: `data:image/jpeg;base64,${thumbnail}`, alt: "" }));
  }
  part(".caption").textContent = caption;
  part(".keywords").textContent = keywords.join(", ");
  part(".name").textContent = name;
  if (byPerson) part(".score").textContent = "By a person";
  else if (confidence !== null) part(".score").textContent = `Confidence ${Math.round(100 * confidence)}%`;
  return card;
}

// Releases 0.3 and 0.4 kept a person's edits in the browser, where they may be the only copy.

/** Each as [photo, text], without those that have reached the library. */
function oldEdits() {
  const captions = new Set(photos.filter(({ byPerson }) => byPerson).map(({ name, caption }) => `${fileName(name)}/${caption}`));
  const edits = Object.entries(localStorage).flatMap(([key, value]) => {
    // Between the version and the name is the page's id in 1, and the photo's fingerprint in 2.
    const [, version, name] = key.match(/^keras-caption review ([12]) \w* (.+)$/s) ?? [];
    return version ? [[name, version === "1" ? value : JSON.parse(value).text]] : [];
  });
  return edits.filter(([name, text]) => !captions.has(`${fileName(name)}/${text}`)).sort();
}

function offerOldEdits() {
  const edits = oldEdits();
  const box = byId("old-edits");
  box.hidden = !edits.length;
  box.querySelector("summary").textContent = `This browser still holds ${edits.length} earlier edit${edits.length === 1 ? "" : "s"}`;
  for (const [name, text] of edits) {
    const row = box.querySelector("table").insertRow();
    for (const textContent of [name, text || "(rejected)"]) Object.assign(row.insertCell(), { textContent, dir: "auto" });
  }
  box.querySelector("button").addEventListener("click", () => {
    const lines = [["image", "caption"], ...edits].map((cells) => `${cells.map(cell).join(",")}\n`);
    const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: "earlier-edits.csv" }).click();
  });
}

// The apostrophe keeps a spreadsheet from running the text as a formula.
function cell(text) {
  const guarded = /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return /[",;\t\n\r]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

byId("search").addEventListener("input", () => {
  filter();
  scrollToFirstResult(gallery, byId("controls"));
});
byId("more").addEventListener("click", showMore);
new IntersectionObserver(([more]) => more.isIntersecting && showMore(), { rootMargin: "800px" }).observe(byId("more"));
filter();

// Chromium can give a file that has only just opened an empty store. One answer from the browser
// first lets it finish opening the page. A browser that refuses its storage holds no edits.
Promise.allSettled([navigator.storage?.persisted?.()]).then(offerOldEdits).catch(() => {});
