"""What follows a training run: calibrating its model, and comparing it with where it started."""

from __future__ import annotations

import logging
from pathlib import Path

from keras_caption.data.prepared import PreparedData
from keras_caption.data.tokenizer import count_words
from keras_caption.errors import CaptionError
from keras_caption.metrics.comparison import compare, largest_changes
from keras_caption.metrics.limits import FEWEST_IMAGES_TO_JUDGE_BY
from keras_caption.model_file import read_config
from keras_caption.models.loading import load
from keras_caption.presets import model_path
from keras_caption.training.calibrating import FEWEST_PHOTOS
from keras_caption.workflows.trial import Trial

logger = logging.getLogger(__name__)

_MOST_PHOTOS_COMPARED = 1000
_MOST_TEST_PHOTOS = 200  # They are not encoded yet, and a verdict should not take long.
_PHOTOS_READ_BACK = 64
_EXAMPLES = 3


def calibrate_run(model_file: Path, data: PreparedData) -> None:
    """Gives the saved model a confidence, if the validation split is large enough."""
    if data.splits.get("val", 0) < FEWEST_PHOTOS:
        logger.info(
            "The model gives no confidence: that takes %d validation photos.", FEWEST_PHOTOS
        )
    elif not read_config(model_file).get("calibration"):
        model = load(model_file)
        try:
            model.calibrate(data)
        except CaptionError as error:  # The run itself has succeeded.
            logger.warning("The model gives no confidence. %s", error)
        else:
            model.save(model_file, include_optimizer=False)


def warn_of_old_language(model_file: Path, start: str, data: PreparedData) -> None:
    """Of a model that was given captions in a new language, and still writes the old one."""
    taught = count_words(data.captions("train"))
    known = set(read_config(model_path(start))["vocabulary"]["words"])
    is_new_language = sum(n for word, n in taught.items() if word in known) < taught.total() / 2
    if not is_new_language or "train" not in data.splits:
        return
    model = load(model_file)
    batches = data.photos.features("train", model.encoder, _PHOTOS_READ_BACK)
    captions = model.generator.best_texts(batches, model.generator.settings(), _PHOTOS_READ_BACK)
    if strays := [word for word, _ in count_words(captions).most_common() if word not in taught]:
        logger.warning(
            "The model still writes words that are in none of your captions, such as %s. For a new "
            "language, train into a new folder with --no-rehearsal and more --epochs.",
            ", ".join(map(repr, strays[:_EXAMPLES])),
        )


def comparison_with_start(model_file: Path, start: str, data: PreparedData) -> str:
    """The verdict on a fine-tuned model, and the captions that changed most."""
    splits = _held_out(data)
    if not splits:
        return (
            f"No photo was held out, so nothing shows whether {model_file} is better than {start}. "
            "Compare them on other photos with `keras-caption evaluate --against`."
        )
    names = (str(model_file), start)
    kept = set(data.photos.entries(splits[0])[:_MOST_PHOTOS_COMPARED])
    some = data.where(kept.__contains__) if len(splits) == 1 else data
    new, old = (Trial.run(name, load(name), some, splits, {}) for name in names)
    lines = [
        compare(new.review, old.review, names, len(new.trained_on | old.trained_on))["verdict"]
    ]
    for index in largest_changes(new.review, old.review)[:_EXAMPLES]:
        entry = new.entries[index]
        lines += [
            f"\n{entry.name}",
            f"  before:    {old.captions[index].text}",
            f"  after:     {new.captions[index].text}",
            f"  reference: {entry.captions[0]}",
        ]
    return "\n".join(lines)


def _held_out(data: PreparedData) -> list[str]:
    """The validation split, and a small test split too where that alone is too few."""
    splits = ["val"] if "val" in data.splits else []
    is_few = data.splits.get("val", 0) < FEWEST_IMAGES_TO_JUDGE_BY
    return (
        [*splits, "test"]
        if is_few and 0 < data.splits.get("test", 0) <= _MOST_TEST_PHOTOS
        else splits
    )
