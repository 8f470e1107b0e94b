import pytest

import keras_caption as kc
from keras_caption.storage.model_file import read_config
from keras_caption.workflows.run_ending import calibrate_run, closing_words, warn_of_old_language
from tests import support


def test_a_run_is_calibrated_and_compared_with_its_start(trained, held_out, ball_data, tmp_path):
    new, old = tmp_path / "new.keras", tmp_path / "old.keras"
    support.copy_of(trained("nic")).save(new)
    support.tiny_model("nic", ball_data.vocabulary).save(old)
    calibrate_run(new, ball_data)
    assert read_config(new)["calibration"] is None
    calibrate_run(new, held_out)
    assert read_config(new)["calibration"]["photos"] == 104
    verdict, *examples = closing_words(new, str(old), held_out).split("\n\n")
    assert f"higher than {old} on 104 photos" in verdict
    good, typical, poor = (
        [line.partition(":")[2].strip() for line in example.split("\n")[1:]] for example in examples
    )
    assert good[0] != good[1] == good[2] and typical[1] == typical[2]
    assert poor[1] != poor[2] == "one purple thing"


@pytest.mark.parametrize(("caption", "warns"), [("一个红色的球", True), ("a ball", False)])
def test_a_model_that_has_not_taken_up_the_new_language_is_reported(caption, warns, balls, caplog):
    english = support.FIXTURES / "models-v1" / "mrnn.keras"
    data = kc.prepare([(photo, caption) for photo in balls], split="train")
    warn_of_old_language(english, english, data)
    assert ("in none of your captions" in caplog.text) == warns
