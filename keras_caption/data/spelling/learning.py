"""Finding the usual form of each word, and the phrases in which it has another."""

from __future__ import annotations

import collections
import itertools
import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from keras_caption.data import tokenizer
from keras_caption.data.spelling.sentences import (
    Sentence,
    careful,
    has_capital,
    is_small,
    read_sentences,
)
from keras_caption.data.spelling.stored import SCRIPTS, STOPS, USUAL_STOPS, Spelling, script_of

Key = tuple[str, ...]  # the lower-case words into which the tokenizer splits a form
Votes = collections.defaultdict[Key, collections.defaultdict[str, float]]

_MOST_CAPTIONS = 200_000
_MOST_PHRASES = 5_000
_MANY_SENTENCES = 2_000  # From here on, a form that was seen once may be a slip.
_LONGEST_PHRASE = 3
_WEIGHT_OF_A_GIVEN_NAME = 0.1
_WEIGHT_INSIDE_A_NAME = 0.2
_UNKNOWN_CASE = ""  # stands for a first word, which would have its capital in any case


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
    sentences = careful(read_sentences(some))
    guessed = _hide_first_words(sentences)
    for name in read_sentences(names):
        sentences.append(Sentence([_UNKNOWN_CASE, *name.words], _WEIGHT_OF_A_GIVEN_NAME))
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


def _hide_first_words(sentences: Sequence[Sentence]) -> list[str]:
    """Returns those that may still be names: never in lower case, and always before a capital."""
    seen = collections.Counter(itertools.chain.from_iterable(each.words[1:] for each in sentences))
    leads_names: dict[str, bool] = {}
    for words, _ in sentences:
        first = words[0]
        is_name = has_capital(first[1:]) or (seen[first] and not seen[first.lower()])
        if has_capital(first) and not is_name:
            is_likely = not seen[first.lower()] and has_capital("".join(words[1:2]))
            leads_names[first] = leads_names.get(first, True) and is_likely
            words[0] = _UNKNOWN_CASE
    return [word for word, always in leads_names.items() if always]


def _keys(words: set[str]) -> dict[str, Key]:
    ordered = sorted(words)
    split = (tokenizer.split_words(chunk).to_list() for chunk in tokenizer.in_chunks(ordered))
    keys = (tuple(part.decode() for part in parts) for parts in itertools.chain(*split))
    return dict(zip(ordered, keys, strict=True))


def _names(words: list[str]) -> Iterator[range]:
    """The places of two capitalised words in a row, or with a small word between them."""
    capitals = [place for place, word in enumerate(words) if has_capital(word)]
    for one, other in itertools.pairwise(capitals):
        if other == one + 1 or (other == one + 2 and is_small(words[one + 1])):
            yield range(one, other + 1)


def _count_words(sentences: Sequence[Sentence], keys: dict[str, Key]) -> tuple[Votes, Votes]:
    """Each form's weight outside names, and the number of different names that hold it."""
    weights: dict[str, float] = collections.defaultdict(float)
    names: set[tuple[str, str]] = set()
    for words, weight in sentences:
        places = list(_names(words)) if has_capital("".join(words)) else []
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
    sentences: Sequence[Sentence],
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


def _count_phrases(sentences: Sequence[Sentence], keys: dict[str, Key], wanted: set[Key]) -> Votes:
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
    return bool(word) and tokenizer.written_form(word.replace("’", "'")).startswith(" ")


def _votes() -> Votes:
    return collections.defaultdict(lambda: collections.defaultdict(float))


def _winner(votes: dict[str, float]) -> str:
    """In a tie, the shorter form wins, and then the one in lower case."""
    return max(votes, key=lambda form: (votes[form], -len(form), form))
