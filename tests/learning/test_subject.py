"""When a second name joins an unsure one."""

import dataclasses

import numpy as np
import pytest

from keras_caption.decoding.recognition import Recognizer
from keras_caption.decoding.subject import subject_of
from keras_caption.layers.name_bank import Name
from tests.learning import banks

BIRDS = ["goldfinch", "magpie", "water bird", *(f"bird{n}" for n in range(200))]
NAMES = [
    Name("bird", "a", "bird"),
    *(Name(name, "a", "bird", ["bird"]) for name in BIRDS),
    *(Name(name, "a", "object") for name in ("viol", "cello", "volleyball", "volleyball net")),
    Name("pretzel", "a", "food"),
]
AXES = np.eye(len(NAMES) + 1, dtype=np.float32)
BANK = dataclasses.replace(
    banks.bank_along(AXES),
    names=[],
    embeddings=np.zeros((0, len(AXES)), np.int8),
    scales=np.zeros(0),
    priors=np.zeros(0),
    directions=-AXES[[-1] * len(banks.CUES)],
).with_names(NAMES, AXES[:-1], np.zeros(len(NAMES)))


def subject(chances, bank=BANK):
    summary = np.zeros(len(AXES), np.float32)
    for name, chance in chances.items():
        summary[bank.ids[name] - 1] = 0.2 + np.log(chance) / 117
    summary[-1] = np.sqrt(1 - summary @ summary)
    found = subject_of(bank, Recognizer(bank)(summary[None]))
    names = [bank.names[int(each[0, 0]) - 1].plain for each in found[:2] if each[0, 0]]
    return names, bool(found.second and found.is_broader), round(float(found.chance[0, 0]), 2)


@pytest.mark.parametrize(
    ("chances", "expected"),
    [
        ({"viol": 0.9, "cello": 0.1}, (["viol"], False, 0.9)),
        ({"viol": 0.5, "cello": 0.4, "pretzel": 0.1}, (["viol", "cello"], False, 0.9)),
        ({"viol": 0.6, "pretzel": 0.4}, (["viol"], False, 0.6)),
        ({"volleyball": 0.6, "volleyball net": 0.4}, (["volleyball"], False, 0.6)),
        ({"goldfinch": 0.6, "magpie": 0.4}, (["goldfinch", "magpie"], False, 1)),
        ({"goldfinch": 0.4} | dict.fromkeys(BIRDS[1:7], 0.1), (["goldfinch", "bird"], True, 1)),
        ({"water bird": 0.4} | dict.fromkeys(BIRDS[3:9], 0.1), (["water bird"], False, 0.4)),
        (dict.fromkeys(BIRDS[3:13], 0.1), (["bird"], False, 1)),
    ],
)
def test_a_second_name_comes_only_where_it_adds_enough(chances, expected):
    assert subject(chances) == expected


def test_a_taught_name_wins_a_close_race_and_stands_alone():
    taught = dataclasses.replace(BANK, learned=["cello"])
    assert subject({"viol": 0.6, "cello": 0.4}, taught) == (["cello"], False, 0.4)
