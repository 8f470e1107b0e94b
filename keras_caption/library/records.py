"""All that is known of one photo's caption and keywords, and the rule for which caption stands.

**A text is replaced only by its own successor, written by someone who saw it.** So a record keeps
every version of the caption, and which of them have been replaced. If two that people wrote are
left, they are rivals and both stand. The model's stands only where no person's does.

A place is whatever holds a caption: the table's row, a sidecar, the photo itself. `Record.merge`
takes in what the places hold now. Nothing here reads a file or compares times.
"""

from __future__ import annotations

import difflib
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from keras_caption.metadata.stamps import Author, Stamp, checksum, one_line

TABLE, PHOTO = "table", "photo"  # The other places are named after their sidecars.

_EARLIER_IN_A_STAMP = 4
_ALIKE = 0.5  # Texts that share more of their words may be an edit of each other.

# Who gave it. Or it is gone: a person's own "removed", the model's "rejected" or "withdrawn".
KeywordState = Literal["model", "person", "removed", "rejected", "withdrawn"]


class Version(NamedTuple):
    """One wording of a caption. A person's empty one rejects the model's."""

    id: str
    text: str
    author: Author
    source: str  # the place where we first saw it, or "model" or "review"
    time: int = 0  # when that was, in seconds since 1970
    confidence: float | None = None
    photo: str = ""  # the fingerprint of the picture that the model saw
    model: str = ""  # tells the model from others


@dataclass(frozen=True)
class Item:
    """A photo as a person is shown it. `version` changes whenever anything else in it does."""

    name: str
    path: Path
    caption: str = ""
    author: Author | Literal[""] = ""
    confidence: float | None = None
    keywords: tuple[str, ...] = ()
    rivals: tuple[Version, ...] = ()
    version: str = ""
    caption_id: str = ""


class Reading(NamedTuple):
    """What a place holds now. None is for a caption or keywords of which it says nothing."""

    place: str
    text: str | None
    stamp: Stamp | None = None
    keywords: tuple[str, ...] | None = None
    stamped_keywords: tuple[str, ...] | None = None  # what we wrote, if the place keeps a copy
    author: Author = "person"  # of a text that has no stamp, and is new to us
    confidence: float | None = None
    is_accepted: bool = False  # A person has put their name to it, changed or not.
    may_be_cut_off: bool = False
    hidden: tuple[str, ...] = ()  # other texts, which are lost when the place is written
    was_saved_unread: bool = False  # by a program that has dropped what we wrote

    @property
    def shows_what_was_seen(self) -> bool:
        """A row's stamp is as old as its text. Programs keep a sidecar's without showing it."""
        return self.place == TABLE and self.stamp is not None


class LastSeen(NamedTuple):
    """What a place held when we last read or wrote it, which its next editor will have seen."""

    changes: int
    text: str  # its checksum
    stamp: str
    keywords: Sequence[str] | None


class Keyword(NamedTuple):
    changes: int
    word: str
    state: KeywordState


@dataclass
class Record:
    photo: str = ""  # its fingerprint
    file: str = ""  # the size and times that its file had when the fingerprint was taken
    versions: dict[str, Version] = field(default_factory=dict)  # by id
    replaced: set[str] = field(default_factory=set)  # ids
    last_seen: dict[str, LastSeen] = field(default_factory=dict)  # by place
    keywords: dict[str, Keyword] = field(default_factory=dict)  # by the word in lower case
    keyword_lists: dict[str, Sequence[str]] = field(default_factory=dict)  # by their checksums
    keywords_asked: str = ""  # the fingerprint of the picture for which the model gave keywords
    row_added: int = 0  # tells the run that gave it a row from earlier and later ones
    sidecar_options: set[str] = field(default_factory=set)  # with which its sidecars are written
    namesakes: set[str] = field(default_factory=set)  # fingerprints of photos that had its name

    @property
    def has_models_keywords(self) -> bool:
        return self.keywords_asked == self.photo != ""

    def standing(self, shown: Reading | None = None) -> list[Version]:
        """People's captions, or else one of the model's. That which is `shown` comes first."""
        people: dict[str, Version] = {}
        models = []
        for each in sorted(self.versions.values(), key=lambda version: version.time)[::-1]:
            if each.id in self.replaced:
                continue
            if each.author == "model":
                models += [each] if each.photo in ("", self.photo) or not self.photo else []
            elif each.text not in people or people[each.text].author == "unknown":
                people[each.text] = each
        if len(people) > 1 and "" in people and people[""].author == "unknown":
            del people[""]
        text = shown and shown.text is not None and one_line(shown.text)
        found = sorted(people.values() or models, key=lambda version: version.text != text)
        return found if people else found[:1]

    def words(self, *states: str) -> tuple[str, ...]:
        states = states or ("model", "person")
        return tuple(each.word for each in self.keywords.values() if each.state in states)

    def item(self, name: str, path: Path, shown: Reading | None) -> Item:
        words, standing = self.words(), self.standing(shown)
        version = checksum(
            repr((sorted((each.text, each.author) for each in standing), sorted(words)))
        )
        if not standing:
            return Item(name, path, keywords=words, version=version)
        first, *rivals = standing
        caption = (first.text, first.author, first.confidence)
        return Item(name, path, *caption, words, tuple(rivals), version, first.id)

    def stamp(self, version: Version, keywords: Sequence[str] | None) -> Stamp:
        """It names earlier texts, so that old copies are known even if the history is lost."""
        others = (each for each in self.versions.values() if each.id in self.replaced)
        earlier = list(dict.fromkeys(checksum(each.text) for each in others if each.text))
        del earlier[1 : 1 - _EARLIER_IN_A_STAMP]
        listed = "" if keywords is None else _list_checksum(keywords)
        suggested = _list_checksum(self.words("model")) if self.has_models_keywords else ""
        text = checksum(version.text)
        return Stamp(version.author, version.id, text, self.photo, listed, suggested, (*earlier,))

    def add(self, version: Version, replacing: Iterable[Version] = ()) -> Version:
        self.replaced |= {each.id for each in replacing} - {version.id}
        self.versions[version.id] = version
        return version

    def write(self, version: Version) -> Version:
        """Adds a caption by someone who has seen all that stand, or was told to ignore them."""
        new_id = checksum(repr((version.author, version.text, self.photo, sorted(self.replaced))))
        # Another table may show another model's caption, which stays good there.
        seen = [v for v in self.versions.values() if not v.author == version.author == "model"]
        version = version._replace(id=new_id, text=one_line(version.text), time=int(time.time()))
        return self.add(version._replace(photo=self.photo), seen)

    def set_keywords(self, words: Sequence[str], before: Sequence[str]) -> None:
        """Makes the changes by which a person turned the list `before` into `words`."""
        now, then = ({word.casefold(): word for word in each} for each in (words, before))
        for key, word in (then | now).items():
            if key not in now:
                is_own = key in self.keywords and self.keywords[key].state in ("person", "removed")
                self._set_keyword(word, "removed" if is_own else "rejected")
            elif word != then.get(key):
                self._set_keyword(word, "person")

    def suggest_keywords(self, words: Sequence[str]) -> None:
        """They replace the model's earlier ones. What a person added or removed stays so."""
        for word in set(self.words("model")) - set(words):
            self._set_keyword(word, "withdrawn")
        for word in words:
            if (known := self.keywords.get(word.casefold())) is None or known.state == "withdrawn":
                self._set_keyword(word, "model")
        self.keywords_asked = self.photo

    def update(self, other: Record) -> Record:
        """Adds what another history knows of the same photo."""
        self.versions |= other.versions
        self.replaced |= other.replaced
        self.keyword_lists |= other.keyword_lists
        self.sidecar_options |= other.sidecar_options
        self.namesakes |= other.namesakes
        for name in ("last_seen", "keywords"):
            mine = getattr(self, name)
            for key, value in getattr(other, name).items():
                if key not in mine or value.changes >= mine[key].changes:
                    mine[key] = value
        for name in ("photo", "file", "keywords_asked", "row_added"):
            setattr(self, name, getattr(other, name) or getattr(self, name))
        return self

    def merge(self, readings: Sequence[Reading]) -> list[Reading]:
        """Takes in what the places hold. Returns those that have gone back to an outdated text."""
        stamps = [reading.stamp for reading in readings if reading.stamp]
        earlier = {text for stamp in stamps for text in (stamp.text, *stamp.earlier)}
        for reading in readings:
            self._take_stamped(reading)
        changed = []
        for reading in sorted(readings, key=lambda each: each.stamp is None):
            self._take_keywords(reading)
            last = self.last_seen.get(reading.place)
            if reading.text is not None:
                self._take_edit(reading, reading.text, last, earlier)
                changed += [reading] if last and last.text != checksum(reading.text) else []
            for text in set(reading.hidden) - {reading.text}:
                self._keep(text, reading.place)
            self.note(reading)
        if self.photo and self.keywords_asked not in ("", self.photo):  # The picture has changed.
            for word in self.words("model"):
                self._set_keyword(word, "withdrawn")
        stands = {each.text for each in self.standing() if each.author != "model"}
        return [each for each in changed if stands and one_line(each.text or "") not in stands]

    def note(self, reading: Reading) -> None:
        """Remembers what a place holds, once it has been read or written."""
        last, stamp = self.last_seen.get(reading.place), reading.stamp
        if reading.text is None and not (last or reading.keywords):
            return
        text = "" if reading.text is None else checksum(reading.text)
        words = None if reading.keywords is None else list(reading.keywords)
        if not last or last[1:] != (text, _mark(stamp), words):
            changes = last.changes + 1 if last else 0
            self.last_seen[reading.place] = LastSeen(changes, text, _mark(stamp), words)
        if stamp and words and stamp.keywords == _list_checksum(words):
            self.keyword_lists[stamp.keywords] = words

    def _take_stamped(self, reading: Reading) -> None:
        """What we once wrote there. It is new only if it was written with another history."""
        last = self.last_seen.get(reading.place)
        # One that we have seen there is known, or else is that of a photo which had this name.
        if not (stamp := reading.stamp) or (last and last.stamp == _mark(stamp)):
            return
        if reading.stamped_keywords:
            self.keyword_lists[_list_checksum(reading.stamped_keywords)] = reading.stamped_keywords
        if stamp.suggested and not self.keywords_asked:
            self.keywords_asked = stamp.photo
        if stamp.id in self.versions or reading.text is None:
            return
        if checksum(reading.text) == stamp.text:
            seen = self._saying(last.text) if last and last.text in stamp.earlier else []
            version = _found(stamp.id, reading.text, stamp.author, reading.place)
            self.add(version._replace(confidence=reading.confidence, photo=stamp.photo), seen)

    def _take_edit(
        self, reading: Reading, text: str, last: LastSeen | None, earlier: set[str]
    ) -> None:
        """A new text becomes a version that replaces what its writer saw, and nothing else."""
        place, stamp, now = reading.place, reading.stamp, checksum(text)
        saw, same = self._seen_by_writer(reading, last), self._saying(now)
        new_id = checksum(repr((stamp.id if stamp else last and last.changes, saw, now)))
        # Without a stamp, a person's name beside a text that they wrote is only our own note.
        accepts = reading.is_accepted and (stamp or all(each.author != "person" for each in same))
        # Where there has never been a caption, nobody has rejected one.
        is_blank = not (text.strip() or saw or last or reading.confidence is not None)
        if (now == saw and not accepts) or new_id in self.versions or is_blank:
            return
        if any(_is_damaged(text, each.text, reading) for each in self.versions.values()):
            return
        seen = self._saying(saw)
        is_deliberate = accepts or (reading.shows_what_was_seen and stamp and now != stamp.text)
        if not is_deliberate and (text.strip() or place == TABLE):
            if any(each in same and each.author != "model" for each in self.standing()):
                self.replaced |= {each.id for each in seen if place != PHOTO}
                return  # It was copied from another place, which settles a rivalry.
            if place != PHOTO and any(each.author != "model" for each in same):
                seen = []  # Either a person wants it back, or an old copy of the file has returned.
            elif same or (not last and earlier & {now, _version_2_edit(reading)}):
                return self._keep(text, place)
            elif not reading.shows_what_was_seen and self._is_made_from_another(reading, seen):
                seen = []
        if "??" in text and text.isascii() and not all(each.text.isascii() for each in seen):
            seen = []  # It was edited, but has also lost its letters.
        elif stamp and stamp.id not in self.versions:
            self.replaced.add(stamp.id)  # Another place may still show it.
        version = _found(
            new_id, text, "person" if stamp or last or accepts else reading.author, place
        )
        self.add(version._replace(confidence=reading.confidence if accepts else None), seen)
        # A photo manager shows the photo's own caption, and saves what is made of it in a sidecar.
        if place == PHOTO and not last and any("xmp" in each.source for each in self.standing()):
            self.replaced.add(new_id)

    def _seen_by_writer(self, reading: Reading, last: LastSeen | None) -> str:
        """The checksum of the text that the place held before it was edited, if we can know."""
        if last and last.stamp == _mark(reading.stamp):
            return last.text  # We have not written to it since, so it may have been edited twice.
        if reading.stamp:
            return reading.stamp.text
        # Its stamp is gone, so the file may be an old copy. But its own edits were made in it.
        is_own = last and any(each.source == reading.place for each in self._saying(last.text))
        return last.text if last and is_own else ""

    def _is_made_from_another(self, reading: Reading, seen: Sequence[Version]) -> bool:
        """Whether it is closer to an earlier text, which an open editor may still have shown."""
        if reading.place != TABLE and all(each.source == reading.place for each in seen):
            return False
        earlier = (each for each in self.versions.values() if each.id in self.replaced)
        to_seen, to_earlier = (
            max((_likeness(reading.text or "", each.text) for each in versions), default=0)
            for versions in (seen, earlier)
        )
        return to_earlier > max(to_seen, _ALIKE)

    def _has_gone_back(self, reading: Reading, last: LastSeen | None) -> bool:
        """Whether it has an earlier caption again, so that its keywords will be as old."""
        if reading.shows_what_was_seen or not (reading.text and last):
            return False
        same = self._saying(now := checksum(reading.text))
        return now != last.text and bool(same) and all(each.id in self.replaced for each in same)

    def _take_keywords(self, reading: Reading) -> None:
        if reading.keywords is None:
            return
        last, stamp = self.last_seen.get(reading.place), reading.stamp
        before: Sequence[str] | None = reading.stamped_keywords
        met: Sequence[str] = ()
        if last and last.keywords is not None and (not stamp or last.stamp == _mark(stamp)):
            before = met = last.keywords
        elif stamp and before is None:
            before = self.keyword_lists.get(
                stamp.keywords, () if stamp.keywords == _NO_LIST else None
            )
        known = (*(before or ()), *self.words())
        words = [
            next((old for old in known if _is_damaged(word, old)), word) if "?" in word else word
            for word in reading.keywords
        ]
        are_the_models = stamp and stamp.suggested == _list_checksum(before or words)
        for word in (*(before or ()), *words):
            if word.casefold() not in self.keywords and word not in met:
                self._set_keyword(word, "model" if are_the_models else "person")
        is_old = reading.was_saved_unread or self._has_gone_back(reading, last)
        if before is not None and reading.place != PHOTO and not is_old:
            self.set_keywords(words, before)

    def _set_keyword(self, word: str, state: KeywordState) -> None:
        known = self.keywords.get(word.casefold())
        if not known or known[1:] != (word, state):
            self.keywords[word.casefold()] = Keyword(known.changes + 1 if known else 0, word, state)

    def _keep(self, text: str, place: str) -> None:
        """Puts a text that does not stand into the history."""
        if text.strip() and not self._saying(checksum(text)):
            self.replaced.add(self.add(_found(checksum(f"{text} kept"), text, "unknown", place)).id)

    def _saying(self, text_checksum: str) -> list[Version]:
        return [each for each in self.versions.values() if checksum(each.text) == text_checksum]


def _found(version_id: str, text: str, author: Author, place: str) -> Version:
    return Version(version_id, one_line(text), author, place, int(time.time()))


def _likeness(one: str, other: str) -> float:
    first, second = (re.findall(r"\w+", text.casefold()) for text in (one, other))
    return difflib.SequenceMatcher(None, first, second).ratio()


def _mark(stamp: Stamp | None) -> str:
    return stamp.id + stamp.keywords if stamp else ""


def _list_checksum(words: Iterable[str]) -> str:
    return checksum(" ".join(words))


_NO_LIST = _list_checksum(())


def _version_2_edit(reading: Reading) -> str:
    """How a stamp of version 2 names an edit in another place that it has taken into account."""
    stamp = reading.stamp and reading.stamp.version_2
    return checksum(f"{reading.place.removeprefix('short ')} {stamp} {reading.text}")


def _is_damaged(text: str, whole: str, reading: Reading | None = None) -> bool:
    """Whether it is `whole` cut off, or saved in an encoding that has `?` for its letters."""
    text = one_line(text)
    if reading and reading.may_be_cut_off and whole.startswith(text):
        return True
    if text.replace("\ufffd", "?").count("?") <= whole.count("?"):
        return False
    wide = "".join(letter * (1 + (letter > "\uffff")) for letter in whole)  # as Windows counts
    return any(
        len(form) == len(text)
        and all(
            a == b or not a.isascii() and (b.isascii() or b == "\ufffd")
            for a, b in zip(form, text, strict=True)
        )
        for form in (whole, wide)
    )
