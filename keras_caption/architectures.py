"""The choices of `--architecture`: a class in `keras_caption.models` and its arguments."""

DEFAULT_ARCHITECTURE = "soft"

ARCHITECTURES: dict[str, tuple[str, dict[str, str]]] = {
    "nic": ("ShowAndTell", {}),
    "soft": ("ShowAttendAndTell", {"attention": "soft"}),
    "hard": ("ShowAttendAndTell", {"attention": "hard"}),
    "blstm": ("BidirectionalLSTM", {}),
    "mrnn": ("MultimodalRNN", {}),
    "transformer": ("TransformerCaptioner", {}),
}
