"""The plain values from which a captioner is built, and built again from its file."""

from __future__ import annotations

import dataclasses
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from keras_caption.architectures import MAX_WIDTH
from keras_caption.decoding.settings import check_whole_number
from keras_caption.errors import CaptionError
from keras_caption.layers.decoder import Sizes
from keras_caption.metrics.training_record import TrainingRecord

MAX_MEMORY = 2048


@dataclasses.dataclass
class Blueprint:
    """A plain object, which Keras neither wraps nor tracks."""

    arguments: dict[str, Any]  # the constructor's, without vocabulary and encoder
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    training_record: TrainingRecord | None = None

    def __post_init__(self) -> None:
        arguments = self.arguments
        for name in ("embedding_dim", "units"):
            arguments[name] = check_whole_number(name, arguments[name], 1, MAX_WIDTH)
        arguments["seed"] = check_whole_number("seed", arguments["seed"], 0, 2**32 - 1)
        if not 0 <= arguments["dropout"] < 1:
            raise CaptionError(
                f"dropout must be at least 0 and below 1, but is {arguments['dropout']}."
            )

    def record_training(self, captions: Iterable[str], photos: Iterable[bytes]) -> None:
        """Notes that the model trains on these, for `evaluate`. `photos` are their files' bytes."""
        self.training_record = (self.training_record or TrainingRecord()).adding(captions, photos)

    def sizes(
        self,
        words: int,
        feature_shape: tuple[int, int],
        memory: int | None,
        detected: Iterable[int],
    ) -> Sizes:
        return Sizes(
            vocabulary=words,
            channels=feature_shape[1],
            locations=feature_shape[0] - 1,
            embedding=self.arguments["embedding_dim"],
            units=self.arguments["units"],
            dropout=self.arguments["dropout"],
            tied=self.arguments["tie_output"],
            memory=memory or min(MAX_MEMORY, 8 * words),
            detected=tuple(detected),
        )

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """Keras's initialisers take their seeds from `random`, whose state belongs to the user."""
        state = random.getstate()
        random.seed(self.arguments["seed"])
        try:
            yield
        finally:
            random.setstate(state)
