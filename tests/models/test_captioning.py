from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keras_caption as kc
from tests import support


def fresh():
    return kc.load(support.FIXTURES / "models-v2" / "summary.keras")


def test_predict_follows_the_search_defaults(balls):
    model, photo = fresh(), next(iter(balls))
    assert np.count_nonzero(model.predict(photo, verbose=0)) > 3
    model.set_search_defaults(max_length=2)
    assert model.predict(photo, verbose=0).shape == (1, 3)


@pytest.mark.parametrize("bad", [b"text", None, "missing.jpg", np.zeros((2, 2, 9))])
def test_a_bad_photo_in_a_list_is_pointed_out(bad, balls):
    with pytest.raises(kc.CaptionError, match=r"^photos\[2\]: "):
        fresh().caption([*list(balls)[:2], bad])


def test_words_that_are_not_utf_8_are_refused(balls):
    with pytest.raises(kc.CaptionError, match="not UTF-8"):
        fresh().learn(words="caf\udce9")
    with pytest.raises(kc.CaptionError, match="include takes text"):
        fresh().caption(list(balls), include="caf\udce9")


def test_embed_gives_each_photo_s_summary_at_length_1(balls):
    model = kc.load(support.FIXTURES / "models-v1" / "soft.keras")
    summaries = support.features_of(model, *balls)[:, 0]
    expected = summaries / np.linalg.norm(summaries, axis=1, keepdims=True)
    np.testing.assert_allclose(model.embed(list(balls) * 3), np.tile(expected, (3, 1)), atol=1e-5)
    assert (model.embed(next(iter(balls))).shape, model.embed([]).shape) == ((1, 16), (0, 16))


def test_threads_that_share_a_new_model_get_the_answers_of_one_alone(balls):
    calls = [
        lambda model, photo: model.caption(photo, sentence=True),
        lambda model, photo: model.caption(photo, include="green"),
        lambda model, photo: model.sample(photo, seed=1)[0][0].text,
        lambda model, photo: model.predict(photo, verbose=0).tolist(),
    ]
    jobs = [(call, photo) for photo in balls for call in calls]
    model = fresh()
    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(lambda job: job[0](model, job[1]), jobs))
    assert together == [call(model, photo) for call, photo in jobs]
