"""The captioners. Importing this lets `keras.saving.load_model` open their files."""

# ruff: noqa: E402
from keras_caption.backend import require_tensorflow

require_tensorflow()  # Before Keras, which fails on import if its backend is absent.

from keras_caption.models.bidirectional import BidirectionalLSTM
from keras_caption.models.captioner import Captioner
from keras_caption.models.config import load
from keras_caption.models.multimodal_rnn import MultimodalRNN
from keras_caption.models.show_and_tell import ShowAndTell
from keras_caption.models.show_attend_and_tell import ShowAttendAndTell
from keras_caption.models.smolvlm import SmolVLM
from keras_caption.models.transformer import TransformerCaptioner

__all__ = [
    "BidirectionalLSTM",
    "Captioner",
    "MultimodalRNN",
    "ShowAndTell",
    "ShowAttendAndTell",
    "SmolVLM",
    "TransformerCaptioner",
    "load",
]
