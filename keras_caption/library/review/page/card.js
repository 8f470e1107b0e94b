// One photo's card: what the library holds for it, what the person is typing, and saving that.
"use strict";

const TYPING_PAUSE_MS = 1000;
const DOUBLE_CLICK_MS = 400;

const byId = (id) => document.getElementById(id);
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);
const versionOf = ({ caption, caption_id }) => ({ caption, caption_id });
const oneLine = (text) => text.toWellFormed().replace(/[\s\0-\x1f]+/g, " ").trim();

/**
 * An edit is `{ caption }`, with a `caption_id` if it brings an earlier one back, or `{ add, remove }`
 * for keywords. Edits wait in `#edits` until the server has taken them, so a failed save loses none.
 */
class Card {
  element = fromTemplate("card");
  problem = ""; // why the first edit is not saved
  isRefused = false; // It was made against a caption that has changed since.
  #field = this.element.querySelector(".edit");
  #photo; // as the server last gave it
  #page;
  #edits = [];
  #isSending = false;
  #isTyped = false; // The field has text that is not yet an edit.
  #typedOver; // the photo as it was shown when the typing began, unless that was our own edit
  #pause;
  #typingStep = null; // All typing in one visit to the field is undone at once.
  #wasSaved = false;

  /** `page` is told of changes, and moves between cards. */
  constructor(photo, page) {
    this.#photo = photo;
    this.#page = page;
    this.#field.ariaLabel = `Caption of ${photo.name}`;
    this.#part("img").src = addressOf(`photos/${photo.id}/small`);
    this.#part(".name").textContent = this.#part(".name").title = photo.name;
    this.#listen();
    this.#show();
  }

  get id() {
    return this.#photo.id;
  }

  get isUnsaved() {
    return this.#isTyped || this.#edits.length > 0;
  }

  focus() {
    this.#field.focus({ preventScroll: true });
    this.#field.setSelectionRange(this.#field.value.length, this.#field.value.length);
    this.element.scrollIntoView({ block: "nearest" });
  }

  /** News from the files. It never changes the text under a person's hands. */
  refresh(photo) {
    if (this.isUnsaved || this.element.contains(document.activeElement) || photo.read_at < this.#photo.read_at) return;
    this.#photo = photo;
    this.#show();
  }

  /** Takes a step back. It is an edit like any other, so it cannot erase one made elsewhere. */
  undo({ before, after, add, remove }) {
    this.#typingStep = null;
    const edit = before ? { ...versionOf(before), seen: after } : { add: remove, remove: add };
    this.#save({ ...edit, isUndo: true });
  }

  async send() {
    if (this.#isSending || this.isRefused) return;
    this.#isSending = true;
    while (this.#edits.length && !this.isRefused) {
      const edit = this.#edits[0];
      const before = this.#photo;
      const { caption, caption_id, add, remove, seen = before } = edit;
      this.#show();
      try {
        const texts = [seen.caption, ...seen.rivals.map((rival) => rival.text)];
        const answer = await ask(`photos/${this.id}`, { body: { caption, caption_id, add, remove, seen: texts } });
        this.#photo = answer.photo;
        // A keyword's answer can bring a caption that the person has not seen while typing theirs.
        if (caption === undefined) for (const later of this.#edits) later.seen ??= before;
        this.problem = answer.error ?? "";
        this.isRefused = Boolean(answer.error);
        this.#page.showCounts(answer.counts);
      } catch (error) {
        this.problem = error.message;
        break;
      }
      if (!this.isRefused) this.#saved(this.#edits.shift(), before);
    }
    this.#isSending = false;
    this.#show();
  }

  #saved({ caption, add, remove, isUndo, step }, before) {
    this.#wasSaved = true;
    if (isUndo) return;
    if (caption === undefined) this.#page.remember({ card: this, add, remove });
    else this.#page.remember(Object.assign(step ?? {}, { card: this, before: step?.before ?? before, after: this.#photo }));
  }

  #save(edit) {
    if ("caption" in edit) {
      clearTimeout(this.#pause);
      this.#isTyped = false;
      // It takes the place of captions that still wait.
      this.#edits = this.#edits.filter((each, place) => !("caption" in each) || (place === 0 && this.#isSending));
      if (oneLine(this.#field.value) !== edit.caption) this.#field.value = edit.caption;
    }
    this.#edits.push(edit);
    this.send();
    this.#show();
  }

  /** The caption once every edit is saved. */
  get #caption() {
    return (this.#edits.findLast((edit) => "caption" in edit) ?? this.#photo).caption;
  }

  /** A blank field is no edit, so a slip of the hand rejects nothing. */
  #saveTyping() {
    const text = oneLine(this.#field.value);
    if (!this.#isTyped || !text) return;
    this.#isTyped = false;
    if (text === this.#caption) return this.#show();
    this.#save({ caption: text, seen: this.#typedOver, step: (this.#typingStep ??= {}) });
  }

  #dropTyping() {
    clearTimeout(this.#pause);
    this.#isTyped = false;
    this.#field.value = this.#caption;
    this.#show();
  }

  #accept() {
    this.#saveTyping();
    this.#dropTyping();
    const { author, rivals } = this.#photo;
    const isWaiting = this.#edits.some((edit) => "caption" in edit);
    if (this.#caption && author !== "person" && !isWaiting && !rivals.length) this.#choose(this.#caption);
  }

  #choose(caption, caption_id) {
    this.#typingStep = null;
    this.isRefused = false;
    this.#save({ caption, caption_id });
  }

  #escape() {
    const step = this.#typingStep;
    this.#dropTyping();
    if (!step || this.isRefused) return;
    this.#typingStep = null;
    step.isUndone = true;
    this.#save({ ...versionOf(step.before ?? this.#photo), isUndo: true });
  }

  #addKeywords() {
    const input = this.#part(".add-keyword");
    const add = input.value.split(/[,;]/).map(oneLine).filter((word) => word && !this.#keywords.includes(word));
    input.value = "";
    if (add.length) this.#save({ add, remove: [] });
  }

  get #keywords() {
    const apply = (words, { add = [], remove = [] }) => [...words, ...add].filter((word) => !remove.includes(word));
    return [...new Set(this.#edits.reduce(apply, this.#photo.keywords))];
  }

  #listen() {
    const on = (selector, event, listener) => this.#part(selector).addEventListener(event, listener);
    on(".frame", "click", () => this.#page.enlarge(this, this.#field.value));
    on("img", "error", () => (this.#part(".frame").textContent = "This photo cannot be shown."));
    on(".accept", "click", () => this.#accept());
    on(".reject", "click", () => this.#choose(""));
    on(".revert", "click", () => this.#choose(this.#photo.model.caption, this.#photo.model.caption_id));
    on(".add-keyword", "blur", () => document.hasFocus() && this.#addKeywords());
    on(".add-keyword", "keydown", (event) => event.key === "Enter" && !event.isComposing && this.#addKeywords());
    on(".edit", "keydown", (event) => this.#press(event));
    on(".edit", "input", (event) => {
      if (!this.#isTyped) this.#typedOver = this.#edits.some((edit) => "caption" in edit) ? undefined : this.#photo;
      this.#isTyped = true;
      clearTimeout(this.#pause);
      if (!event.isComposing) this.#pause = setTimeout(() => this.#saveTyping(), TYPING_PAUSE_MS);
      this.#show();
    });
    on(".edit", "compositionend", () => (this.#pause = setTimeout(() => this.#saveTyping(), TYPING_PAUSE_MS)));
    on(".edit", "blur", () => {
      this.#saveTyping();
      // The person is still in mid-sentence if only the window or the large photo took the focus.
      if (document.activeElement === this.#field || byId("large").open) return;
      this.#typingStep = null;
      this.#dropTyping();
    });
  }

  #press(event) {
    const key = `${event.altKey ? "Alt+" : ""}${event.key}`;
    const direction = event.shiftKey ? -1 : 1;
    const action = {
      "Enter": () => {
        if (this.#isTyped && this.#field.value === "" && this.#caption) this.#choose("");
        else this.#accept();
        this.#page.move(this, 1);
      },
      "Escape": () => this.#escape(),
      "Alt+Enter": () => this.#page.enlarge(this, this.#field.value),
      "Alt+ArrowDown": () => this.#part(".add-keyword").focus(),
      // On a keyword's button, the first space of the next caption would remove that keyword.
      "Tab": this.#page.neighbour(this, direction) && (() => this.#page.move(this, direction)),
    }[key];
    if (!action || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat || key === "Tab") action();
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }

  #show() {
    const { caption, author, rivals, model } = this.#photo;
    const isReviewed = author === "person" && !rivals.length;
    // A space at the end stays, as the next word may be on its way.
    if (!this.#isTyped && oneLine(this.#field.value) !== this.#caption) this.#field.value = this.#caption;
    this.#part(".field").dataset.text = this.#field.value;
    this.#part(".status").textContent = statusOf(this.#photo);
    this.#part(".saved").textContent = this.#savingState();
    this.#part(".problem").textContent = this.isRefused ? "" : this.problem;
    this.#part(".problem").hidden = !this.#part(".problem").textContent;
    // Buttons keep their places, so that a second click never lands on another.
    this.#part(".accept").disabled = !this.#isTyped && (isReviewed || !caption || rivals.length > 0);
    this.#part(".reject").disabled = isReviewed && !caption;
    this.#part(".revert").disabled = author !== "person" || !model;
    this.element.classList.toggle("reviewed", isReviewed);
    this.element.classList.toggle("failed", Boolean(this.problem));
    this.#showKeywords();
    this.#showQuestion();
    this.#showChoices(".earlier", this.#photo.earlier.map((text) => ["", text, "Restore"]));
    this.#page.showSaving(this);
  }

  #savingState() {
    if (this.problem) return "Not saved";
    if (this.#edits.length) return "Saving…";
    return this.#wasSaved && !this.#isTyped ? "✓ Saved" : "";
  }

  #showKeywords() {
    const box = this.#part(".keywords");
    if (isShown(box, this.#keywords)) return;
    for (const chip of box.querySelectorAll(".keyword")) chip.remove();
    const chips = this.#keywords.map((word) => {
      const chip = Object.assign(document.createElement("span"), { className: "keyword", textContent: word, dir: "auto" });
      const button = Object.assign(document.createElement("button"), { type: "button", ariaLabel: `Remove ${word}` });
      button.addEventListener("click", (event) => {
        if (!event.detail) this.#part(".add-keyword").focus(); // by keyboard
        // The next keyword has moved under the second half of a double click.
        if (!isSecondClick(event)) this.#save({ add: [], remove: [word] });
      });
      chip.append(button);
      return chip;
    });
    box.prepend(...chips);
  }

  #showQuestion() {
    const { caption, rivals } = this.#photo;
    const others = rivals.map(({ text, place }) => [place, text, "Keep this"]);
    const mine = this.isRefused ? [["Your edit", this.#caption, "Keep this"]] : [];
    const choices = this.isRefused || rivals.length ? [...mine, [this.isRefused ? "Saved elsewhere" : "Shown above", caption, "Keep this"], ...others] : [];
    this.#part(".question p").textContent = this.isRefused
      ? "This caption was changed elsewhere. Which one stays?"
      : "These were written without seeing each other. Which one stays?";
    this.#showChoices(".question", choices);
  }

  /** Each choice is `[label, caption, what its button says]`. */
  #showChoices(selector, choices) {
    const box = this.#part(selector);
    box.hidden = !choices.length;
    if (isShown(box, choices)) return;
    const elements = choices.map(([label, text, verb]) => {
      const choice = fromTemplate("choice");
      choice.querySelector("small").textContent = label;
      choice.querySelector("p").textContent = text;
      choice.querySelector("button").textContent = verb;
      choice.querySelector("button").addEventListener("click", () => this.#choose(text));
      return choice;
    });
    box.querySelector(".choices").replaceChildren(...elements);
  }
}

let lastClick = null;

/** Firefox counts clicks anew on another element, so `event.detail` does not tell. */
function isSecondClick(click) {
  const first = lastClick;
  lastClick = click;
  if (!first || !click.detail || click.timeStamp - first.timeStamp > DOUBLE_CLICK_MS) return false;
  return Math.hypot(click.clientX - first.clientX, click.clientY - first.clientY) < 5;
}

/** Notes what a box is about to show. Building it again would swallow a click that has begun. */
function isShown(box, content) {
  const shown = box.dataset.shown;
  box.dataset.shown = JSON.stringify(content);
  return shown === box.dataset.shown;
}

function statusOf({ caption, author, confidence, rivals, model }) {
  if (rivals.length) return "To decide";
  if (author !== "person") return confidence === null ? "" : `Confidence ${Math.round(100 * confidence)}%`;
  if (!caption) return "Rejected";
  if (!model) return "By a person";
  return caption === model.caption ? "Accepted" : "Corrected";
}
