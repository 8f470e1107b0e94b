// The page around the cards: searching, loading them as they scroll into view, and undoing.
"use strict";

const PAGE_SIZE = 48;
const SEARCH_PAUSE_MS = 250;
const POLL_MS = 1500;
const RETRY_MS = 5000;

const cards = new Map(); // by the photo's id
const unsaved = new Set();
const inView = new Set();
const steps = []; // that can be undone
let loadProblem = "";
let searches = 0;
let hasSearchFailed = false;

const number = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

const watcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) inView[isIntersecting ? "add" : "delete"](target.dataset.id);
});

async function fetchCards(ids) {
  const { photos, counts } = await ask("photos", { query: ids.map((id) => ["id", id]) });
  page.showCounts(counts);
  return photos.map((photo) => {
    if (cards.has(photo.id)) {
      cards.get(photo.id).refresh(photo);
    } else {
      const card = new Card(photo, page);
      cards.set(photo.id, card);
      card.element.dataset.id = photo.id;
      watcher.observe(card.element);
    }
    return cards.get(photo.id);
  });
}

/** A list of photos. It holds all their ids, so an edit moves nothing while the person scrolls. */
class Gallery {
  #section;
  #waiting = [];
  #loading = null;
  #end;

  constructor(section) {
    this.#section = section;
    this.#end = new IntersectionObserver((changes) => changes.at(-1).isIntersecting && this.loadMore(), {
      rootMargin: "1200px",
    });
  }

  set heading(text) {
    this.#section.querySelector(".heading").textContent = text;
  }

  show(ids, heading = "") {
    this.heading = heading;
    this.#section.querySelector(".gallery").replaceChildren();
    this.#waiting = [...ids];
    this.#loading = null;
    this.loadMore();
  }

  prepend(card) {
    this.#section.querySelector(".gallery").prepend(card.element);
  }

  loadMore() {
    if (this.#waiting.length) this.#loading ??= this.#load(this.#waiting);
    return this.#loading;
  }

  async #load(waiting) {
    const loaded = await attempt(() => fetchCards(waiting.slice(0, PAGE_SIZE)));
    if (waiting !== this.#waiting) return; // Another search has taken its place.
    this.#loading = null;
    if (!loaded) return;
    waiting.splice(0, PAGE_SIZE);
    this.#section.querySelector(".gallery").append(...loaded.map((card) => card.element));
    this.#end.disconnect(); // Observing anew reports an end that is still in view.
    this.#end.observe(this.#section.querySelector(".end"));
  }
}

const found = new Gallery(byId("found"));
const similar = new Gallery(byId("similar"));

/** What a card may ask of the page. */
const page = {
  showCounts(counts) {
    for (const input of byId("scopes").querySelectorAll("input")) {
      input.nextElementSibling.textContent = number(counts[input.value]);
      if (input.value === "disputed") input.parentElement.hidden = !counts.disputed && !input.checked;
    }
  },

  showSaving(card) {
    const wasUnsaved = unsaved.delete(card);
    if (card.isUnsaved) unsaved.add(card);
    if (wasUnsaved || card.isUnsaved) showState();
  },

  remember(step) {
    if (!steps.includes(step)) steps.push(step);
  },

  neighbour(card, direction) {
    return cards.get(Number(card.element[direction > 0 ? "nextElementSibling" : "previousElementSibling"]?.dataset.id));
  },

  async move(card, direction) {
    if (!page.neighbour(card, direction)) await found.loadMore();
    page.neighbour(card, direction)?.focus();
  },

  enlarge(card, caption) {
    // The small picture fills the wait, which is a second or two for a raw file.
    const image = byId("large").querySelector("img");
    const large = Object.assign(new Image(), { src: addressOf(`photos/${card.id}/large`) });
    const small = (image.src = new URL(addressOf(`photos/${card.id}/small`), location).href);
    large.addEventListener("load", () => image.src === small && image.replaceWith(Object.assign(large, { alt: "" })));
    byId("large").querySelector("p").textContent = caption;
    byId("large").showModal();
  },
};

const failedCards = () => [...unsaved].filter((card) => card.problem);

function showState() {
  const failed = failedCards();
  const edits = failed.length === 1 ? "An edit is" : `Edits to ${number(failed.length)} photos are`;
  byId("alarm").querySelector("p").textContent = failed.length ? `${edits} NOT saved. ${failed[0].problem}` : loadProblem;
  byId("alarm").hidden = !failed.length && !loadProblem;
  byId("show-unsaved").hidden = !failed.length;
  byId("retry").hidden = !loadProblem && failed.every((card) => card.isRefused);
  byId("undo").disabled = unsaved.size > 0 || steps.every((step) => step.isUndone);
  if (failed.length) byId("saving").textContent = "Not saved";
  else if (unsaved.size || steps.length) byId("saving").textContent = unsaved.size ? "Saving…" : "✓ All saved";
  else byId("saving").textContent = "";
}

/** Null if it fails, which the page then says. */
async function attempt(request) {
  try {
    const result = await request();
    loadProblem = "";
    return result;
  } catch (error) {
    loadProblem = error.message;
    return null;
  } finally {
    showState();
  }
}

async function search() {
  const mine = ++searches;
  const query = { text: oneLine(byId("search").value), scope: byId("scopes").querySelector(":checked").value };
  const answer = await attempt(() => ask("search", { query }));
  if (mine !== searches) return;
  hasSearchFailed = !answer;
  if (!answer) return;
  page.showCounts(answer.counts);
  found.show(answer.ids, headingFor(query, answer.ids.length));
  similar.show([]);
  scrollTo(0, Math.min(scrollY, document.querySelector("header").offsetHeight));
  if (/[\p{L}\p{N}]/u.test(query.text)) searchByMeaning(query, () => mine === searches);
}

function headingFor({ text, scope }, count) {
  const among = scope === "all" ? "" : " in this list";
  if (text && count) return `${plural(count, "photo")}${among} with “${text}” in the caption, keywords or file name`;
  if (text) return `No caption, keyword or file name${among} has “${text}”.`;
  const empty = { open: "Every photo is reviewed.", reviewed: "No photo is reviewed yet.", disputed: "Nothing is left to decide." };
  return count ? "" : (empty[scope] ?? "There are no photos.");
}

/** Asks until every photo has been compared, as new ones must be encoded first. */
async function searchByMeaning(query, isCurrent) {
  let shown = "";
  while (isCurrent()) {
    const answer = await ask("similar", { query }).catch((error) => ({ ids: [], note: error.message, is_done: true }));
    if (!isCurrent()) return;
    if (answer.ids.join() !== shown && !byId("similar").contains(document.activeElement)) {
      shown = answer.ids.join();
      similar.show(answer.ids);
    }
    similar.heading = [shown && `Photos that look most like “${query.text}”, best first.`, answer.note].filter(Boolean).join(" ");
    if (answer.is_done) return;
    await pause(POLL_MS);
  }
}

/** A search may have taken a card off the page. */
function reveal(card) {
  if (!card.element.isConnected) found.prepend(card);
  card.element.scrollIntoView({ block: "center" });
}

function undo() {
  const step = steps.findLast((each) => !each.isUndone);
  step.isUndone = true;
  step.card.undo(step);
  reveal(step.card);
}

function retry() {
  for (const card of failedCards()) card.send();
  if (hasSearchFailed) search();
  else if (loadProblem && !found.loadMore()) refresh();
}

/** Shows what another tab or a spreadsheet has changed. */
const refresh = () => attempt(() => fetchCards([...inView].slice(0, PAGE_SIZE)));

let searchPause;
byId("search").addEventListener("input", () => {
  clearTimeout(searchPause);
  searchPause = setTimeout(search, SEARCH_PAUSE_MS);
});
byId("search").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  cards.get(Number(document.querySelector(".card")?.dataset.id))?.focus();
});
byId("scopes").addEventListener("change", search);
byId("undo").addEventListener("click", undo);
byId("retry").addEventListener("click", retry);
byId("show-unsaved").addEventListener("click", () => reveal(failedCards()[0]));
byId("large").addEventListener("click", () => byId("large").close());
// Typing carries on in the caption from which the photo was enlarged.
byId("large").addEventListener("keydown", (event) => {
  const isTyping = event.key.length === 1 || event.key === "Backspace";
  if (isTyping && !event.ctrlKey && !event.metaKey) byId("large").close();
});
document.addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.key !== "k") return;
  event.preventDefault();
  byId("search").select();
  byId("search").focus();
});
addEventListener("focus", refresh);
addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
setInterval(retry, RETRY_MS);
search();
