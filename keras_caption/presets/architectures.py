"""The choices of `--architecture`: a class in `keras_caption.models` and its arguments."""

DEFAULT_ARCHITECTURE = "soft"
SUMMARY_ARCHITECTURE = "transformer"  # the default where there is no grid, as with text

ARCHITECTURES: dict[str, tuple[str, dict[str, str]]] = {
    "nic": ("ShowAndTell", {}),
    "soft": ("ShowAttendAndTell", {"attention": "soft"}),
    "hard": ("ShowAttendAndTell", {"attention": "hard"}),
    "blstm": ("BidirectionalLSTM", {}),
    "mrnn": ("MultimodalRNN", {}),
    "transformer": ("TransformerCaptioner", {}),
}
MAX_WIDTH = 8192  # of `units` and `embedding_dim`
