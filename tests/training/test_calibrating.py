import numpy as np
import pytest

import keras_caption as kc
from keras_caption.decoding.confidence import SIGNALS, Calibration
from keras_caption.images.blanks import blank_pictures
from keras_caption.training.calibrating import Evidence, fit_calibration
from tests import support


def fitted(right, signals):
    random = np.random.default_rng(1)
    photos, blanks = random.normal(size=(len(right), 40)), random.normal(size=(30, 40))
    blanks[:, 7] += 9
    return fit_calibration(Evidence(signals, right.astype(float), photos), blanks), photos, blanks


def test_the_fit_recovers_known_odds_and_spares_real_photos():
    random = np.random.default_rng(0)
    signals = random.normal(size=(8000, len(SIGNALS))) * 2 - 3
    right = random.logistic(size=8000) < 0.8 * signals[:, 0] - 0.3 * signals[:, -1] + 2
    found, photos, blanks = fitted(right, signals)
    np.testing.assert_allclose(found.weights, [0.8, *[0] * (len(SIGNALS) - 2), -0.3], atol=0.05)
    assert found.bias == pytest.approx(2, abs=0.2)
    real, blank = (
        each[:, found.blank_channels] @ found.blank_weights - found.blank_threshold
        for each in (photos, blanks)
    )
    assert np.mean(real > 0) < 0.02 and blank.min() > 2
    assert Calibration.from_config(found.get_config(), 40) == found


@pytest.mark.parametrize("right", [True, False])
def test_one_outcome_alone_gives_finite_odds(right):
    found, _, _ = fitted(np.full(100, right), np.ones((100, len(SIGNALS))))
    assert found.bias + sum(found.weights) == pytest.approx(np.log(101) * (2 * right - 1), abs=0.01)


@pytest.mark.parametrize(
    "change", [{"version": 4}, {"weights": [1]}, {"bias": "nan"}, {"blank_channels": [40] * 24}]
)
def test_a_bad_stored_calibration_is_refused(change):
    found, _, _ = fitted(np.arange(100) < 50, np.ones((100, len(SIGNALS))))
    with pytest.raises(kc.CaptionError, match="Upgrade" if "version" in change else "damaged"):
        Calibration.from_config({**found.get_config(), **change}, 40)


def test_blank_pictures_have_lost_the_photos_edges():
    photo = np.asarray(support.draw_ball("red", "white", size=(64, 64)))
    pictures = blank_pictures([photo] * 4)
    steps = {kind: abs(np.diff(each.astype(int), axis=1)).max() for kind, each in pictures.items()}
    assert steps["flat"] == 0 < steps["blurred"] < 64 < steps["noise"]


def test_wrong_captions_get_a_lower_confidence(trained, held_out):
    found = [beam[0] for beam in trained("mrnn").search(held_out.photos.images("val"))]
    right = np.array([c.text for c in found]) == np.array(held_out.captions("val"))
    confidence = np.array([caption.confidence for caption in found])
    assert confidence.mean() == pytest.approx(right.mean(), abs=0.05)
    assert confidence[right].mean() > confidence[~right].mean() + 0.3


def test_the_file_keeps_it_and_further_training_doubts_it(trained, ball_data, balls, tmp_path):
    model = trained("mrnn")
    model.save(tmp_path / "model.keras", include_optimizer=False)
    loaded = kc.load(tmp_path / "model.keras")
    assert loaded.generator.stages.calibration == model.generator.stages.calibration
    tuned = support.copy_of(loaded)
    assert tuned.is_calibrated()
    loaded.compile()
    loaded.fit(ball_data.dataset("train", loaded), epochs=0, verbose=0)
    loaded.save(tmp_path / "model.keras")
    doubted, photo = kc.load(tmp_path), next(iter(balls))
    assert not doubted.is_calibrated()
    assert doubted.search(photo)[0][0].confidence == model.search(photo)[0][0].confidence


def test_photos_that_were_trained_on_do_not_count(trained, held_out):
    model = support.copy_of(trained("mrnn"))
    model.config.record_training([], list(held_out.photos.digests("val"))[:5])
    with pytest.raises(kc.CaptionError, match="at least 100 .* has 99"):
        model.calibrate(held_out)
