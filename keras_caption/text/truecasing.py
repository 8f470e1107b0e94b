"""Learning from captions how words are written: their capitals, dots and hyphens.

The captions are cut into sentences, and those in capitals or Title Case are set aside. The rest
vote on the usual form of each word, and on the phrases in which it has another.
"""

from __future__ import annotations

import collections
import itertools
import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

from keras_caption.text.spelling import SCRIPTS, STOPS, USUAL_STOPS, Spelling, script_of
from keras_caption.text.splitting import (
    CONTINUATION,
    UNSPACED,
    in_chunks,
    split_words,
    written_form,
)

Key = tuple[str, ...]  # the lower-case words into which the tokenizer splits a form
Votes = collections.defaultdict[Key, collections.defaultdict[str, float]]

_MOST_CAPTIONS = 200_000
_MOST_PHRASES = 5_000
_MANY_SENTENCES = 2_000  # From here on, a form that was seen once may be a slip.
_LONGEST_PHRASE = 3
_WEIGHT_OF_A_GIVEN_NAME = 0.1
_WEIGHT_INSIDE_A_NAME = 0.2
_UNKNOWN_CASE = ""  # stands for a first word, which would have its capital in any case

_LETTERS = rf"(?:[^\P{{L}}{UNSPACED}]|[\p{{M}}\p{{N}}])+"
_POSSESSIVE = r"['’][sS]\b"
_MISSING_SPACE = r"(?<=\p{Ll}{3})\.\p{Lu}"
_JOINER = rf"(?!{_POSSESSIVE}|{_MISSING_SPACE})[-_'’./&\u200c\u200d]|(?<=\d)[,:](?=\d)"
_WORD = regex.compile(
    rf"[{UNSPACED}]|{_POSSESSIVE}|\p{{Sc}}?{_LETTERS}(?:(?:{_JOINER}){_LETTERS})*[%°]?[.!?]?"
)
_INITIALS = regex.compile(r"(?:\p{L}{1,2}\.){2,}")
_ENDS = (".", "!", "?")
_LONGEST_ABBREVIATION = 4
_LONGEST_SMALL_WORD = 3  # which Title Case may leave in lower case
_SHARE_THAT_MAKES_A_STYLE = 0.8
_WEIGHT_WITHOUT_CAPITALS = 0.25  # Its writer may never use any.


class _Sentence(NamedTuple):
    words: list[str]  # such as "U.S.", "10:30" and "'s"
    weight: float


class _Bar(NamedTuple):
    """What a way of writing a phrase needs to be kept."""

    weight: float
    share: float  # of all the ways in which the phrase was written


def learn_spelling(
    captions: Sequence[str],
    wanted: Callable[[Key], bool] = lambda _: True,
    names: Iterable[str] = (),
) -> Spelling:
    """How the captions write the words and phrases that are `wanted`.

    Args:
        names: Words as a user typed them. They decide where the captions do not.
    """
    spread = captions[:: math.ceil(len(captions) / _MOST_CAPTIONS) or 1]
    some = [unicodedata.normalize("NFC", caption) for caption in spread]
    sentences = _careful(_read_sentences(some))
    guessed = _hide_first_words(sentences)
    for name in _read_sentences(names):
        sentences.append(_Sentence([_UNKNOWN_CASE, *name.words], _WEIGHT_OF_A_GIVEN_NAME))
    keys = _keys({*guessed, *itertools.chain.from_iterable(each.words for each in sentences)})
    alone, in_names = _count_words(sentences, keys)
    guesses = {keys[word]: word for word in guessed if keys[word] not in alone}
    usual = {}
    for key, votes in alone.items():
        for form, names_with_it in in_names[key].items():
            votes[form] += _WEIGHT_INSIDE_A_NAME * names_with_it
        usual[key] = _winner(votes)
    guesses |= {key: _winner(votes) for key, votes in in_names.items() if key not in usual}
    words = [
        form for key, form in usual.items() if len(key) == 1 and form != key[0] and wanted(key)
    ]
    return Spelling(
        (*sorted(words), *_phrases(sentences, keys, usual, wanted)),
        {key[0]: form for key, form in sorted(guesses.items()) if len(key) == 1 and wanted(key)},
        _stops(some),
    )


def written_name(token: str, captions: Sequence[str], typed: Sequence[str]) -> str | None:
    """A name's usual form inside the captions, or else as it was typed."""
    parts = (regex.escape(part.removeprefix(CONTINUATION)) for part in token.split())
    pattern = regex.compile(r"\W{0,3}".join(parts).replace("'", "['’]"), regex.IGNORECASE)
    # At a caption's start it would have its capital in any case.
    inside = (pattern.search(caption, 1) for caption in captions)
    votes = collections.Counter(found[0] for found in inside if found)
    votes.update(found[0] for found in map(pattern.search, typed) if found)
    return next((" ".join(form.split()) for form, _ in votes.most_common(1)), None)


def _hide_first_words(sentences: Sequence[_Sentence]) -> list[str]:
    """Returns those that may still be names: never in lower case, and always before a capital."""
    seen = collections.Counter(itertools.chain.from_iterable(each.words[1:] for each in sentences))
    leads_names: dict[str, bool] = {}
    for words, _ in sentences:
        first = words[0]
        is_name = _has_capital(first[1:]) or (seen[first] and not seen[first.lower()])
        if _has_capital(first) and not is_name:
            is_likely = not seen[first.lower()] and _has_capital("".join(words[1:2]))
            leads_names[first] = leads_names.get(first, True) and is_likely
            words[0] = _UNKNOWN_CASE
    return [word for word, always in leads_names.items() if always]


def _keys(words: set[str]) -> dict[str, Key]:
    ordered = sorted(words)
    split = (split_words(chunk).to_list() for chunk in in_chunks(ordered))
    keys = (tuple(part.decode() for part in parts) for parts in itertools.chain(*split))
    return dict(zip(ordered, keys, strict=True))


def _names(words: list[str]) -> Iterator[range]:
    """The places of two capitalised words in a row, or with a small word between them."""
    capitals = [place for place, word in enumerate(words) if _has_capital(word)]
    for one, other in itertools.pairwise(capitals):
        if other == one + 1 or (other == one + 2 and _is_small(words[one + 1])):
            yield range(one, other + 1)


def _count_words(sentences: Sequence[_Sentence], keys: dict[str, Key]) -> tuple[Votes, Votes]:
    """Each form's weight outside names, and the number of different names that hold it."""
    weights: dict[str, float] = collections.defaultdict(float)
    names: set[tuple[str, str]] = set()
    for words, weight in sentences:
        places = list(_names(words)) if _has_capital("".join(words)) else []
        names.update((words[name[0]], words[name[-1]]) for name in places)
        ends = {end for name in places for end in (name[0], name[-1])}
        for place, word in enumerate(words):
            if place not in ends:
                weights[word] += weight
    alone, in_names = _votes(), _votes()
    for word, weight in weights.items():
        alone[keys[word]][word] += weight
    for word in itertools.chain.from_iterable(names):
        in_names[keys[word]][word] += 1
    return alone, in_names


def _phrases(
    sentences: Sequence[_Sentence],
    keys: dict[str, Key],
    usual: dict[Key, str],
    wanted: Callable[[Key], bool],
) -> list[str]:
    """Names, words that the tokenizer splits, and neighbours that change a word's form."""
    least = 0 if len(sentences) < _MANY_SENTENCES else 2
    unusual = {word for word, key in keys.items() if usual.get(key) != word or len(key) > 1}
    for_a_name, for_neighbours = _Bar(least, 0.5), _Bar(least + 2, 0.8)
    bars: dict[tuple[str, ...], _Bar] = {(w,): for_a_name for w, key in keys.items() if key[1:]}
    for words, _ in sentences:
        if unusual.isdisjoint(words):
            continue
        names = list(_names(words))
        for name in names:
            if not unusual.isdisjoint(phrase := tuple(words[name.start : name.stop])):
                bars[phrase] = for_a_name
        for place, pair in enumerate(itertools.pairwise(words)):
            is_apart = not any(place in name or place + 1 in name for name in names)
            if is_apart and all(map(_takes_a_space, pair)) and not unusual.isdisjoint(pair):
                bars[pair] = for_neighbours
    by_key = {sum(map(keys.__getitem__, phrase), ()) for phrase in bars}
    found = {}
    for votes in _count_phrases(sentences, keys, set(filter(wanted, by_key))).values():
        form = _winner(votes)
        bar = bars.get(tuple(form.split()))
        if bar and votes[form] >= bar.weight and votes[form] > bar.share * sum(votes.values()):
            found[form.replace(" '", "'").replace(" ’", "’")] = votes[form]
    return sorted(sorted(found, key=lambda phrase: (-found[phrase], phrase))[:_MOST_PHRASES])


def _count_phrases(sentences: Sequence[_Sentence], keys: dict[str, Key], wanted: set[Key]) -> Votes:
    """Every way in which those phrases were written, so that "u s" votes against "U.S."."""
    votes = _votes()
    beginnings = {key[:length] for key in wanted for length in range(1, len(key) + 1)}
    for words, weight in sentences:
        for begin, word in enumerate(words):
            key, end = keys[word], begin + 1
            while key in beginnings and end - begin <= _LONGEST_PHRASE:
                if key in wanted:
                    votes[key][" ".join(words[begin:end])] += weight
                if end == len(words):
                    break
                key, end = key + keys[words[end]], end + 1
    return votes


def _stops(captions: Sequence[str]) -> dict[str, str]:
    """By script, the full stop that the captions use, where it is not the usual one."""
    endings = collections.Counter(
        (SCRIPTS[script_of(caption)], caption[-1]) for caption in captions if caption[-1:] in STOPS
    )
    commonest = dict(ending for ending, _ in reversed(endings.most_common()))
    return {name: stop for name, stop in commonest.items() if USUAL_STOPS[name] not in ("", stop)}


def _takes_a_space(word: str) -> bool:
    return bool(word) and written_form(word.replace("’", "'")).startswith(" ")


def _votes() -> Votes:
    return collections.defaultdict(lambda: collections.defaultdict(float))


def _winner(votes: dict[str, float]) -> str:
    """In a tie, the shorter form wins, and then the one in lower case."""
    return max(votes, key=lambda form: (votes[form], -len(form), form))


def _read_sentences(captions: Iterable[str]) -> list[_Sentence]:
    counted = collections.Counter(captions)
    rows = list(map(_WORD.findall, counted))
    abbreviations = _abbreviations(rows)
    return [
        _Sentence(words, count * (_WEIGHT_WITHOUT_CAPITALS if caption.islower() else 1))
        for (caption, count), row in zip(counted.items(), rows, strict=True)
        for words in _split(row, abbreviations)
    ]


def _careful(sentences: Sequence[_Sentence]) -> list[_Sentence]:
    """Without those in capitals or Title Case, unless nearly all are written that way."""
    suspects: list[_Sentence] = []
    others: list[_Sentence] = []
    for sentence in sentences:
        (suspects if _looks_like_a_title(sentence.words) else others).append(sentence)
    if len(suspects) > _SHARE_THAT_MAKES_A_STYLE * len(sentences):
        return list(sentences)
    seen = collections.Counter(itertools.chain.from_iterable(each.words[1:] for each in others))

    def is_mostly_names(words: list[str]) -> bool:
        capitals = [word for word in words[1:] if _has_capital(word)]
        common = sum(seen[word.lower()] > seen[word] for word in capitals)
        is_uniform = "".join(words).isupper() or len(capitals) == len(words) - 1 > 2
        return 2 * common <= len(capitals) and not is_uniform

    return others + [each for each in suspects if is_mostly_names(each.words)]


def _has_capital(word: str) -> bool:
    return word != word.lower()


def _is_small(word: str) -> bool:
    return len(word) <= _LONGEST_SMALL_WORD and word.islower()


def _looks_like_a_title(words: list[str]) -> bool:
    if not _has_capital("".join(words[1:])):
        return False
    lower = [word for word in words[1:] if not _has_capital(word)]
    return all(map(_is_small, filter(str.islower, lower))) and 2 * len(lower) <= len(words) - 1


def _abbreviations(rows: Sequence[list[str]]) -> set[str]:
    """The words that mostly have a dot after them, in places where no sentence seems to end."""
    seen = collections.Counter(itertools.chain.from_iterable(rows))
    inside = collections.Counter(
        word
        for row in rows
        for word, following in itertools.pairwise(row)
        if word[-1] == "." and len(word) - 1 <= _LONGEST_ABBREVIATION and word[0].isalpha()
        if _has_capital(word) or (_has_capital(row[0]) and not _has_capital(following))
    )
    dotted = {word for word, count in inside.items() if 2 * count > seen[word] + seen[word[:-1]]}
    return dotted | set(filter(_INITIALS.fullmatch, seen))


def _split(row: list[str], abbreviations: set[str]) -> Iterator[list[str]]:
    words: list[str] = []
    for word in row:
        if word.endswith(_ENDS) and word not in abbreviations:
            yield [*words, word[:-1]]
            words = []
        else:
            words.append(word)
    if words:
        yield words
