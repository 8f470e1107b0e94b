import json
import random
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pytest

from keras_caption.errors import CaptionError
from keras_caption.metrics.scores import image_scores, score_captions

SHARED = Path(__file__).parents[2] / "../shared/data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data is absent")
needs_java = pytest.mark.skipif(not shutil.which("java"), reason="Java is absent")

PUNCTUATED = [
    ["A man's T-shirt isn't \"red\".", "The man's red T-shirt.", "A man in a t-shirt (red)"],
    ["Two dogs' toys [wet] cost $3.50!", "2 dogs, 3.50 toys; wet", "The dogs' toys can't be wet"],
    ["A U.S. flag at 5 o'clock...", "Mr. Lee's U.S. flag - at 5:00 p.m.", "It’s a “U.S.” flag"],
    ["A 3-year-old cannot ski", "A black/white photo: a 3-year-old", "No. 5 can not ski & falls"],
]


def coco_captions(path):
    groups = defaultdict(list)
    for annotation in json.loads(path.read_text())["annotations"]:
        groups[annotation["image_id"]].append(annotation["caption"])
    return groups


def coco_caption_scores(candidates, references):
    """pycocoevalcap's corpus scores and per-image CIDEr of tokenized sentences."""
    pytest.importorskip("pycocoevalcap")
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    data = dict(enumerate(references)), {i: [text] for i, text in enumerate(candidates)}
    bleu = Bleu(4).compute_score(*data, verbose=0)[0]
    cider, per_image = Cider().compute_score(*data)
    scores = {f"bleu_{n}": value for n, value in enumerate(bleu, 1)}
    return scores | {"rouge_l": Rouge().compute_score(*data)[0], "cider": cider}, list(per_image)


@pytest.mark.slow
@needs_shared
def test_coco_captions_example_results():
    groups = coco_captions(SHARED / "scoring/references.json")
    results = json.loads((SHARED / "scoring/results.json").read_text())
    expected = json.loads((SHARED / "scoring/expected.json").read_text())
    pytest.importorskip("pycocoevalcap")
    scores = score_captions(
        [result["caption"] for result in results],
        [groups[result["image_id"]] for result in results],
    )
    if not shutil.which("java"):
        expected["meteor"] = None
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=0.0005)


@pytest.mark.slow
@needs_java
@pytest.mark.parametrize("source", ["punctuated", pytest.param("coco", marks=needs_shared)])
def test_human_sentences_match_the_java_tokenizer(source):
    ptb = pytest.importorskip("pycocoevalcap.tokenizer.ptbtokenizer")
    groups = PUNCTUATED
    if source == "coco":
        groups = list(coco_captions(SHARED / "scoring/references.json").values())[:300]
    raw = {i: [{"caption": text} for text in group] for i, group in enumerate(groups)}
    split = ptb.PTBTokenizer().tokenize(raw).values()
    expected, _ = coco_caption_scores([g[0] for g in split], [g[1:] for g in split])
    scores = score_captions([g[0] for g in groups], [g[1:] for g in groups], meteor=False)
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("seed", range(40))
def test_short_and_empty_sentences_match_pycocoevalcap(seed):
    rng = random.Random(seed)

    def sentence(shortest):
        length = rng.randint(shortest, 2 + seed % 9)
        return " ".join(rng.choices(["dog", "runs", "on", "grass"], k=length))

    candidates = [sentence(0) for _ in range(rng.randint(1, 6))]
    references = [[sentence(1) for _ in range(rng.randint(1, 4))] for _ in candidates]
    expected, per_image = coco_caption_scores(candidates, references)
    scores = score_captions(candidates, references, meteor=False)
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert image_scores(candidates, references) == pytest.approx(per_image)


def test_brevity_penalty_can_be_left_out():
    scores = score_captions(["a b c d"], [["a b c d e f g h"]], meteor=False)
    assert scores["bleu_4_no_penalty"] == pytest.approx(1)
    assert scores["bleu_4"] == pytest.approx(0.3679, abs=1e-4)


def test_empty_captions_score_zero(caplog):
    scores = score_captions(["", "..."], [["a dog"], ["", "a cat"]], meteor=False)
    assert scores.pop("meteor") is None
    assert set(scores.values()) == {0}
    assert not caplog.records


def test_chinese_gets_credit_for_shared_characters():
    candidates, references = ["一只狗在跑", "猫"], [["一只狗在跳"], ["鸟"]]
    scores = score_captions(candidates, references, meteor=False)
    assert scores["bleu_1"] == pytest.approx(4 / 6)
    assert scores["cider"] == pytest.approx(fmean(image_scores(candidates, references)))


@pytest.mark.parametrize(
    ("candidates", "references"), [([], []), (["a"], []), (["a"], [[]]), (["a"], ["a dog"])]
)
def test_misaligned_input_is_refused(candidates, references):
    with pytest.raises(CaptionError, match="Give"):
        score_captions(candidates, references)


def test_scoring_does_not_load_tensorflow():
    code = (
        "import sys\n"
        "from keras_caption.metrics import scorecard, scores\n"
        "from keras_caption.visualization import attention, report\n"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
