import random

import numpy as np
import pytest

from keras_caption.errors import CaptionError
from keras_caption.metrics.scores import bootstrap_interval, image_scores, score_captions

rng = random.Random(0)
SENTENCES = [[f"w{rng.randrange(50)}" for _ in range(10)] for _ in range(200)]
REFERENCES = [[" ".join(words)] for words in SENTENCES]
KEPT = [rng.randint(2, 9) for _ in SENTENCES]
WORSE, BETTER = (
    [
        " ".join((words[: n + extra] + ["x"] * 10)[:10])
        for words, n in zip(SENTENCES, KEPT, strict=True)
    ]
    for extra in (0, 1)
)


def test_interval_surrounds_the_score_by_two_standard_errors():
    intervals = bootstrap_interval(WORSE, REFERENCES)
    scores = score_captions(WORSE, REFERENCES, meteor=False)
    for key in ("bleu_4", "cider"):
        assert intervals[key][0] < scores[key] < intervals[key][1]
    error = np.std(image_scores(WORSE, REFERENCES)) / len(WORSE) ** 0.5
    assert np.ptp(intervals["cider"]) == pytest.approx(2 * 1.96 * error, rel=0.1)


def test_difference_is_paired():
    alone = bootstrap_interval(BETTER, REFERENCES)
    for key, (low, high) in bootstrap_interval(BETTER, REFERENCES, baseline=WORSE).items():
        assert 0 < low < high < low + np.ptp(alone[key]) / 2
    assert set(bootstrap_interval(WORSE, REFERENCES, baseline=WORSE).values()) == {(0, 0)}


def test_seed_decides_the_draws():
    first, again, other = (
        bootstrap_interval(WORSE, REFERENCES, samples=20, seed=s) for s in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("options", [{"samples": 0}, {"baseline": ["a dog"]}])
def test_bad_options_are_refused(options):
    with pytest.raises(CaptionError):
        bootstrap_interval(WORSE, REFERENCES, **options)
