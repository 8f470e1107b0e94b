"""Which names `general` may say, and the class and the broader words of each.

The rule: a name stands for an animal, a plant, a food, a made thing or a landform in WordNet, or
ends in a noun that does. It is left out if a word of it is on a list of profanities, or if it
belongs to sex, drugs, punishment, underwear, or the dress of a faith. It is also left out if its
first meaning is a person, or any is marked as a slur, except for listed things such as "tiger".
"""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources

import numpy as np
from wordfreq import word_frequency, zipf_frequency
from wordnet import WordNet

from keras_caption.layers.name_bank import LINEAGE, Name
from keras_caption.text.english import PLAIN_ADJECTIVES, plural_of, takes_an

ANIMAL, ARTIFACT, FOOD, LANDFORM, PERSON, PLANT = 5, 6, 13, 17, 18, 20  # WordNet's fields

# ImageNet-21k is mostly rare species, so its names need this Zipf frequency in English.
_COMMON_ENOUGH = {ANIMAL: 2.5, ARTIFACT: 3.2, FOOD: 3.6, LANDFORM: 3.6, PLANT: 5.2}
_EVERYDAY_WORD = 2.9
_RELATED = -0.02  # a cosine, below which a broader word is mostly meant in another sense
_PLURALS_OF_A_COUNT_NOUN = {"food": 0.12, "plant": 0.03}
_PLURALS_OF_A_GERUND = 0.04  # "a building", but "scaffolding"
_UNCOUNTED_ENDINGS = ("wear", "ware", "paste")
_UNCOUNTED = """
ammunition apparel armor armour artillery attire baggage bling brass bronze camouflage cargo chalk
charcoal china clockwork coal cologne confetti cotton cream crochet cutlery decor denim equipment
felt floss footage furniture hay headgear ice jewellery jewelry junk latex laundry luggage lumber
machinery makeup masonry money needlework pantyhose patchwork plaid plywood polish porcelain pottery
rouge satin scenery snow spandex steel suede tarmac teeth tinfoil tinsel tundra twine velvet wicker
wool
""".split()  # noqa: SIM905

_OFFENSIVE_USAGES = {"06717170", "06718862", "07124340"}  # disparagement, slur, obscenity
_BARRED_BRANCHES = {
    "02471762": "humans and their ancestors",
    "01326291": "germs",
    "03247620": "drugs",
    "12396924": "cannabis",
    "03096593": "contraceptives",
    "03575958": "instruments of punishment",
    "03575691": "instruments of execution",
    "04508163": "underwear",
    "04532106": "vestments",
    "03876519": "paintings, which are told by their look and named by what they show",
    "03234306": "drawings",
    "03925226": "photographs",
}
_BARRED_TOPICS = re.compile(
    r"\b(sexual (pleasure|stim|inter|excite|desire)|erotic|prostitut|genital|naked human|tortur"
    r"|slave|nazi|menstrua|insane|mentally|offensive term|derogator|prisoners|striptease|flogg"
    r"|violent person)",
    re.IGNORECASE,
)
_FAITHS = re.compile(
    r"\b(muslim|moslem|islam|jew|hindu|sikh|christian|catholic|priest|monk|nun|cleric|clergy"
    r"|bishop|pope|religio|liturg|ecclesiast|arab)",
    re.IGNORECASE,
)
# On the list of profanities for a meaning that no name of a thing has.
_HARMLESS = {"facial", "flange", "knob", "maxi", "organ", "pot", "rum", "screw", "slope", "strip"}
# The list lacks these.
_INSULTS = "booby coon crapper cripple dwarf eskimo gag gypsy midget pygmy squaw thong".split()  # noqa: SIM905
# In WordNet, these mean a person or something abstract first, or can be used as a slur.
_MOSTLY_THINGS = {
    *"""
    adapter arch bass beaver bidet bracket bull bunny calculator camper canary cardinal chalk
    chameleon chihuahua clutch coral cork crock cub cuckoo cylinder diner dodo dome doormat
    gopher gull hammerhead hanger harvester kelp kite lime loafer loon maltese mole monitor mug
    newspaper ostrich pennant pitcher planter plunger printer putter quiver racket rake router
    samoyed scale scanner scoop screw shaker shaver shrew shrimp skunk sling smoothie snapper
    sponge suit synthesizer taco tap thrush tiara tiger toaster torpedo trailer tumbler van
    weasel whale whistle wrench
    """.split(),  # noqa: SIM905
    *("guinea pig", "hard hat", "band aid", "lightning rod", "punching bag", "police van"),
}

# True of too many things to tell a reader anything.
_VAGUE = """
horror climb chase lick means ways draw ride release stretch wash reset override settle hobby
artifact article object thing device structure construction equipment instrument implement
covering container creation material unit system facility area way surface part piece product
commodity goods mechanism apparatus appliance support fixture component enclosure barrier sheet
line layer plaything craft vessel conveyance transport establishment housing shelter protection
restraint holder framework course dish produce nutriment foodstuff ingredient vertebrate
invertebrate mammal placental carnivore canine feline primate larva young male female game prey
predator pest pet head work representation design decoration opening passage body formation
elevation land ground machine tool toy garment attire clothing wear furnishing supply source
medium display indicator control bar rod stick equine bovine drive rig teddy set stuff headdress
reflector connector weaponry accessory stunt cell block strip band cloth fabric herb organism
creature beast fauna stock livestock architecture back ben berlin billy bite diet earth facing fell
footage grab infrastructure institution internet japan keep kiss launch link load match ministry mix
mount network planking shake shipping shoot staff tom treat universe warren works world
""".split()  # noqa: SIM905

# The first of these branches that a name lies in gives its class.
_CLASSES = {
    "02469914": "primate",
    "02062017": "swimmer",
    "01861778": "mammal",
    "01503061": "bird",
    "01661091": "crawler",
    "01627424": "crawler",
    "01974773": "swimmer",
    "01767661": "crawler",
    "01922303": "crawler",
    "02311060": "crawler",
    "01942177": "crawler",
    "01905661": "swimmer",
    "01473806": "swimmer",
    "03125870": "craft",
    "03100490": "vehicle",
    "03051540": "clothing",
    "03380867": "clothing",
    "03800933": "instrument",
    "02913152": "place",
    "03546340": "place",
    "02735688": "place",
    "03297735": "place",
    "02914991": "place",
    "02898711": "place",
    "04460130": "place",
    "03315023": "place",
    "04564698": "place",
}
_CLASS_OF_FIELD = {
    ANIMAL: "mammal",
    ARTIFACT: "object",
    FOOD: "food",
    LANDFORM: "place",
    PLANT: "plant",
}


class Rule:
    """Says what a name may stand for. It has no meaning at all if it must not be said."""

    def __init__(self, wordnet: WordNet):
        self._wordnet = wordnet
        listed = resources.files("better_profanity") / "profanity_wordlist.txt"
        self._profanities = {*listed.read_text().lower().splitlines(), *_INSULTS} - _HARMLESS

    def meanings(self, name: str) -> list[str]:
        words, senses = re.findall(r"[a-z']+", name), self._wordnet.senses
        if not re.fullmatch(r"[a-z' -]+", name) or not self._profanities.isdisjoint([name, *words]):
            return []
        head = self.head(name)
        known = self._wordnet.meanings.get(head, [])
        known = [each for each in known if head in senses[each].words] or known  # not Mr Crane
        things = [each for each in known if senses[each].field in _CLASS_OF_FIELD]
        if not things or self._is_barred(things[0]):
            return []
        is_slur = any(not _OFFENSIVE_USAGES.isdisjoint(senses[each].usages) for each in known)
        is_doubtful = is_slur or senses[known[0]].field == PERSON or things[0] not in known[:2]
        if is_doubtful and head not in _MOSTLY_THINGS:
            return []
        return [each for each in things if not self._is_barred(each)]

    def head(self, name: str) -> str:
        """The longest ending of a name that WordNet has, in the singular if need be."""
        words = name.split()
        endings = (" ".join(words[start:]) for start in range(len(words)))
        forms = (each.removesuffix(plural) for each in endings for plural in ("", "s", "es"))
        return next((form for form in forms if form in self._wordnet.meanings), "")

    def _is_barred(self, sense: str) -> bool:
        lineage, gloss = self._wordnet.lineage(sense), self._wordnet.senses[sense].gloss
        definition = gloss.partition('"')[0]
        group = _group(sense, self._wordnet)
        return bool(
            (group != "food" and not _BARRED_BRANCHES.keys().isdisjoint(lineage))  # Wine may stay.
            or _BARRED_TOPICS.search(definition)
            or (group == "clothing" and _FAITHS.search(definition))
        )


def candidates(
    tags: Iterable[str], labels: Iterable[str], synsets: Iterable[str], wordnet: WordNet
) -> list[str]:
    """Recognize Anything's `tags`, and the `synsets` of ImageNet-21k that people speak of."""
    labelled, names = {label.lower() for label in labels}, [tag.lower() for tag in tags]
    for offset in synsets:
        sense = wordnet.senses[offset]
        words = [word.lower() for word in sense.words]
        names += [word for word in words if word in labelled]
        if _frequency(words[0]) >= _COMMON_ENOUGH.get(sense.field, np.inf):
            names.append(words[0])
    rule = Rule(wordnet)
    qualities = (wordnet.adjectives - labelled) | PLAIN_ADJECTIVES
    wanted = (name for name in dict.fromkeys(names) if _is_a_thing(name) and name not in qualities)
    return [name for name in wanted if rule.meanings(name)]


def described(
    embeddings: Mapping[str, np.ndarray], tags: set[str], pictured: set[str], wordnet: WordNet
) -> dict[str, Name]:
    """Each name in the meaning that the text tower gives it. `pictured` are ImageNet's synsets."""
    rule, vectors = Rule(wordnet), np.array(list(embeddings.values()), np.float32)
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    centred = dict(zip(embeddings, vectors, strict=True))
    meanings = dict(_meant(list(embeddings), vectors, rule, pictured, wordnet))
    own = {name: sense for name, sense in meanings.items() if rule.head(name) == name}

    def usual_word(sense: str) -> str:
        words = [word.lower() for word in wordnet.senses[sense].words]
        return next((word for word in words if own.get(word) == sense), "")

    def is_everyday(word: str) -> bool:
        return word in tags or (word.isalpha() and _frequency(word) >= _EVERYDAY_WORD)

    names = {}
    for name, sense in meanings.items():
        same, *above = map(usual_word, wordnet.lineage(sense))
        group, last = _group(sense, wordnet), name.split()[-1]
        # A pickup truck is a truck, wherever WordNet files it.
        if last in own and _group(own[last], wordnet) == group and last not in above:
            above.insert(0, last)
        wider = [w for w in above if is_everyday(w) and centred[w] @ centred[name] > _RELATED]
        broader = [word for word in dict.fromkeys([same, *wider]) if word and word != name]
        del broader[1 : 1 + max(0, len(broader) + 1 - LINEAGE)]
        written = next((w for w in wordnet.senses[sense].words if w.lower() == name), name)
        names[name] = Name(written, _article(name, group), group, tuple(broader))
    return names


def _meant(
    names: list[str], vectors: np.ndarray, rule: Rule, pictured: set[str], wordnet: WordNet
) -> Iterator[tuple[str, str]]:
    """A crane may be a bird or a machine: its nearest names of one meaning decide."""
    choices = list(map(rule.meanings, names))
    plain = [senses[0] for senses in choices if len(senses) == 1]
    plain_vectors = vectors[[len(senses) == 1 for senses in choices]]
    for name, senses, vector in zip(names, choices, vectors, strict=True):
        if len(senses) == 1:
            yield name, senses[0]
            continue
        nearest = [plain[index] for index in np.argsort(-(plain_vectors @ vector))[:24]]
        votes = collections.Counter(each for one in nearest for each in wordnet.lineage(one)[:7])
        groups = collections.Counter(_group(one, wordnet) for one in nearest)
        support = [
            groups[_group(sense, wordnet)]
            + sum(votes[each] for each in wordnet.lineage(sense)[:2])
            + 4 * (sense in pictured)
            + 8 / (1 + rank)
            for rank, sense in enumerate(senses)
        ]
        yield name, senses[int(np.argmax(support))]


@functools.cache
def _group(sense: str, wordnet: WordNet) -> str:
    lineage, usual = wordnet.lineage(sense), _CLASS_OF_FIELD[wordnet.senses[sense].field]
    return next((group for branch, group in _CLASSES.items() if branch in lineage), usual)


def _article(name: str, group: str) -> str:
    """None for a plural, or for what is seldom counted."""
    last = name.split()[-1]
    if last.endswith("s") and not last.endswith(("ss", "us", "is", "as", "os", "lens")):
        return ""
    usual = _PLURALS_OF_A_COUNT_NOUN.get(group, 0) if _frequency(last) > _EVERYDAY_WORD else 0
    if re.fullmatch(r".{3,}ing", last) and _frequency(last) > _EVERYDAY_WORD:
        usual = max(usual, _PLURALS_OF_A_GERUND)
    if last in _UNCOUNTED or last.endswith(_UNCOUNTED_ENDINGS):
        return ""
    if usual and _plural_share(last) < usual:
        return ""
    return "an" if takes_an(name) else "a"


@functools.cache
def _plural_share(noun: str) -> float:
    return word_frequency(plural_of(noun), "en") / word_frequency(noun, "en")


def _is_a_thing(name: str) -> bool:
    is_jargon = name in ("plumbing fixture", "motor vehicle", "rolling stock", "edge tool")
    return name not in _VAGUE and not is_jargon and not name.startswith("play ")


def _frequency(name: str) -> float:
    return min(zipf_frequency(word, "en") for word in name.replace("-", " ").split())
