"""Small image captioners of your own. TensorFlow loads when a name that needs it is first used."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from keras_caption.backend import require_tensorflow

if TYPE_CHECKING:
    from keras_caption.callbacks.caption_scores import CaptionScores
    from keras_caption.callbacks.checkpoint import Checkpoint
    from keras_caption.data.prepared import prepare
    from keras_caption.encoders.encoder import Encoder
    from keras_caption.errors import CaptionError
    from keras_caption.export.client import ServingClient
    from keras_caption.layers.decoder import Decoder
    from keras_caption.library.api import caption_library
    from keras_caption.library.finding import find
    from keras_caption.library.review.server import review
    from keras_caption.models.bidirectional import BidirectionalLSTM
    from keras_caption.models.captioner import Captioner
    from keras_caption.models.config import load
    from keras_caption.models.multimodal_rnn import MultimodalRNN
    from keras_caption.models.show_and_tell import ShowAndTell
    from keras_caption.models.show_attend_and_tell import ShowAttendAndTell
    from keras_caption.models.transformer import TransformerCaptioner
    from keras_caption.text.vocabulary import Vocabulary
    from keras_caption.training.schedules import ScheduledSampling
    from keras_caption.workflows.evaluation import evaluate
    from keras_caption.workflows.scoring import score

__version__ = "0.5.0"

_MODULES = {
    "BidirectionalLSTM": "models",
    "CaptionError": "errors",
    "CaptionScores": "callbacks.caption_scores",
    "Captioner": "models",
    "Checkpoint": "callbacks.checkpoint",
    "Decoder": "layers.decoder",
    "Encoder": "encoders.encoder",
    "MultimodalRNN": "models",
    "ScheduledSampling": "training.schedules",
    "ServingClient": "export.client",
    "ShowAndTell": "models",
    "ShowAttendAndTell": "models",
    "TransformerCaptioner": "models",
    "Vocabulary": "text.vocabulary",
    "caption_library": "library.api",
    "evaluate": "workflows.evaluation",
    "find": "library.finding",
    "load": "models",
    "prepare": "data.prepared",
    "review": "library.review.server",
    "score": "workflows.scoring",
}
_WITHOUT_KERAS = ("CaptionError", "ServingClient", "caption_library", "find", "review", "score")

__all__ = [
    "BidirectionalLSTM",
    "CaptionError",
    "CaptionScores",
    "Captioner",
    "Checkpoint",
    "Decoder",
    "Encoder",
    "MultimodalRNN",
    "ScheduledSampling",
    "ServingClient",
    "ShowAndTell",
    "ShowAttendAndTell",
    "TransformerCaptioner",
    "Vocabulary",
    "caption_library",
    "evaluate",
    "find",
    "load",
    "prepare",
    "review",
    "score",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name not in _WITHOUT_KERAS:
        require_tensorflow()
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
