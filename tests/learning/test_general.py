"""The rule for the names of the preset `general`, and the names that it ships."""

import importlib
import re
from pathlib import Path

import pytest

import keras_caption as kc
from tests import support

WORDNET = Path("/usr/share/wordnet")
BARRED = {
    "origin": "african, gypsy, eskimo, chinaman, redneck, indian",
    "religion": "jew, muslim, nun, monk, hijab, burqa, yarmulke, cassock",
    "health": "patient, cripple, midget, leper, straitjacket",
    "conduct": "thief, addict, prostitute, terrorist, drunk, heroin, cannabis, gallows",
    "insults": "bitch, coon, faggot, jackass, booby",
    "sex": "condom, dildo, cock, pussy, nipple, nude, brassiere, g-string",
}
THINGS = ["tiger", "starfish", "crane", "accordion", "bubble tea", "pot", "african elephant"]


@pytest.fixture(scope="module")
def rule():
    if not WORDNET.exists():
        pytest.skip("WordNet is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(support.ROOT / "pipelines")
        names = importlib.import_module("general_names")
        return names.Rule(names.WordNet(WORDNET))


@pytest.fixture(scope="module")
def bank():
    return kc.load("general").generator.stages.names


@pytest.mark.parametrize("kind", BARRED)
def test_no_label_for_a_person_passes_or_ships(rule, bank, kind):
    words = BARRED[kind].split(", ")
    assert [word for word in words if rule.meanings(word) or word in bank.ids] == []


def test_things_pass_and_ship(rule, bank):
    assert [word for word in THINGS if not (rule.meanings(word) and word in bank.ids)] == []


def test_only_what_is_counted_has_an_article(bank):
    articles = {"makeup": "", "scaffolding": "", "scissors": "", "building": "a", "lens": "a"}
    assert {name: bank.names[bank.ids[name] - 1].article for name in articles} == articles


def test_every_shipped_name_passed_the_rule_or_was_written_for_the_preset(rule, bank):
    written = (support.ROOT / "pipelines" / "general_phrases.py").read_text().lower()
    others = [name for name in bank.ids if not rule.meanings(name)]
    assert [name for name in others if not re.search(rf"\b{name}\b", written)] == []
    assert [name.plain for name in bank.names if name.group == "person"] == ["person", "people"]
