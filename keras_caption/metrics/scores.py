"""The standard caption metrics, on coco-caption's scale (0.19, not 19)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from keras_caption.metrics.cider import cider_scores
from keras_caption.metrics.meteor import meteor_score
from keras_caption.metrics.pairing import pair
from keras_caption.metrics.tallies import standard_tallies
from keras_caption.metrics.tokenizer import tokenize_aligned


def score(results: Any, references: Any, *, meteor: bool = True) -> dict[str, float | None]:
    """BLEU, METEOR, ROUGE-L and CIDEr of any system's captions, on coco-caption's scale.

    Args:
        results: One caption for each image: a list, a mapping from image ids, or COCO's list of
            `{"image_id": ..., "caption": ...}`.
        references: One string or several for each image. With a list of results, a list in the
            same order. Otherwise a mapping from image ids, COCO's list of annotations or a whole
            COCO document, whose images without a result are left out.
        meteor: False saves starting Java.
    """
    return score_captions(*pair(results, references), meteor=meteor)


def score_captions(
    candidates: Sequence[str], references: Sequence[Sequence[str]], *, meteor: bool = True
) -> dict[str, float | None]:
    """Scores one raw caption per image against that image's raw references.

    The keys are `bleu_1`..`bleu_4`, the same with `_no_penalty` (no brevity penalty), `meteor`,
    `rouge_l` and `cider`. `meteor` is None unless asked for and Java and pycocoevalcap are present.
    """
    tokens, groups = tokenize_aligned(candidates, references)
    scores = {key: tally.value() for key, tally in standard_tallies(tokens, groups).items()}
    return {**scores, "meteor": meteor_score(tokens, groups) if meteor else None}


def image_scores(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
    """Each image's CIDEr-D; their mean is `cider`."""
    return cider_scores(*tokenize_aligned(candidates, references))
