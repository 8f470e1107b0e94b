"""What a finished run does with its model: it calibrates it, and shows how good it is."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from keras_caption.data.prepared import PreparedData
from keras_caption.errors import CaptionError
from keras_caption.metrics.bootstrap import FEWEST_IMAGES_TO_JUDGE_BY
from keras_caption.metrics.scorecard import compare
from keras_caption.models.config import load
from keras_caption.presets import model_path
from keras_caption.storage.model_file import is_calibrated, read_config
from keras_caption.text.english import is_another_language
from keras_caption.text.splitting import count_words
from keras_caption.training.calibrating import FEWEST_PHOTOS
from keras_caption.workflows.evaluation import Evaluation, load_for_scoring

logger = logging.getLogger(__name__)

_MOST_PHOTOS_COMPARED = 1000
_MOST_TEST_PHOTOS = 200  # They are not encoded yet, and a verdict should not take long.
_PHOTOS_READ_BACK = 64
_STRAY_WORDS_LISTED = 3
# Where each example stands among the held-out photos, from the worst CIDEr to the best.
_EXAMPLES = {"A good caption": 0.75, "A typical one": 0.5, "The poorest": 0.0}


def calibrate_run(model_file: Path, data: PreparedData, bfloat16: bool | None = None) -> None:
    """Calibrates the saved model's confidence, if the validation split is large enough."""
    if is_calibrated(config := read_config(model_file)):
        return
    state = "The model gives no confidence"
    if config["calibration"]:
        state = "The model's confidence is uncalibrated, and only puts captions in order"
    if data.splits.get("val", 0) < FEWEST_PHOTOS:
        logger.info("%s: calibrating takes %d validation photos.", state, FEWEST_PHOTOS)
        return
    model = load_for_scoring(model_file, bfloat16)
    try:
        model.calibrate(data)
    except CaptionError as error:  # The run itself has succeeded.
        logger.warning("%s. %s", state, error)
    else:
        model.save(model_file, include_optimizer=False)


def warn_of_old_language(model_file: Path, start: str, data: PreparedData) -> None:
    """Of a model that was given captions in a new language, and still writes the old one."""
    taught = count_words(data.captions("train"))
    known = set(read_config(model_path(start))["vocabulary"].get("words", ()))
    if not known or not is_another_language(taught, known) or "train" not in data.splits:
        return
    model = load(model_file)
    batches = data.photos.features("train", model.encoder, _PHOTOS_READ_BACK)
    captions = model.generator.best_texts(batches, model.generator.settings(), _PHOTOS_READ_BACK)
    if strays := [word for word, _ in count_words(captions).most_common() if word not in taught]:
        logger.warning(
            "The model still writes words that are in none of your captions, such as %s. For a new "
            "language, train into a new folder with --no-rehearsal and more --epochs.",
            ", ".join(map(repr, strays[:_STRAY_WORDS_LISTED])),
        )


def closing_words(
    model_file: Path, start: str | None, data: PreparedData, bfloat16: bool | None = None
) -> str:
    """The verdict on a fine-tuned model, and for any model some captions of held-out photos."""
    splits = _held_out(data)
    if not splits:
        return (
            f"No photo was held out, so nothing shows how good {model_file} is. Score it on other "
            "photos with `keras-caption evaluate`."
        )
    kept = set(data.photos.entries(splits[0])[:_MOST_PHOTOS_COMPARED])
    some = data.where(kept.__contains__) if len(splits) == 1 else data
    model = load_for_scoring(model_file, bfloat16)
    new = Evaluation.run(str(model_file), model, some, splits, {})
    if start is None:
        return "\n\n".join(_examples(new, None))
    defaults = model.generator.defaults  # A language model is asked the same as it was trained on.
    asked = (
        {"prompt": defaults.prompt, "max_length": defaults.max_length} if defaults.prompt else {}
    )
    old = Evaluation.run(start, load_for_scoring(start, bfloat16), some, splits, asked)
    seen = len(new.trained_on | old.trained_on)
    verdict = compare(new.scorecard, old.scorecard, (new.name, old.name), seen)["verdict"]
    return "\n\n".join([verdict, *_examples(new, old)])


def _examples(new: Evaluation, old: Evaluation | None) -> list[str]:
    order = np.argsort(new.scorecard.image_scores, kind="stable")
    chosen = {order[round(place * (len(order) - 1))]: title for title, place in _EXAMPLES.items()}
    examples = []
    for index, title in chosen.items():
        entry, caption = new.entries[index], new.captions[index].text
        rows = {"before": old.captions[index].text, "after": caption} if old else {"model": caption}
        rows["reference"] = entry.captions[0]
        lines = (f"  {label + ':':<11}{text}" for label, text in rows.items())
        examples.append("\n".join([f"{title}, for {entry.name}", *lines]))
    return examples


def _held_out(data: PreparedData) -> list[str]:
    """The validation split, and a small test split too where that alone is too few."""
    splits = ["val"] if "val" in data.splits else []
    is_few = data.splits.get("val", 0) < FEWEST_IMAGES_TO_JUDGE_BY
    return (
        [*splits, "test"]
        if is_few and 0 < data.splits.get("test", 0) <= _MOST_TEST_PHOTOS
        else splits
    )
