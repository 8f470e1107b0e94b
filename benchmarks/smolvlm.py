"""The peer of `library.py`: captions a folder with SmolVLM-256M-Instruct, and prints JSON.

    python benchmarks/smolvlm.py FOLDER

It needs only: pip install torch transformers pillow
"""

from __future__ import annotations

import json
import re
import sys
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from timing import seconds
from transformers import AutoModelForImageTextToText, AutoProcessor

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "Write a short caption for this photo."
BATCH = 16
MOST_TOKENS = 30


class Peer:
    def __init__(self, dtype: torch.dtype):
        self.dtype = dtype
        self._model = AutoModelForImageTextToText.from_pretrained(NAME, dtype=dtype).eval()
        # Splitting would encode each photo as up to 17 tiles.
        self._processor = AutoProcessor.from_pretrained(NAME, do_image_splitting=False)
        content = [{"type": "image"}, {"type": "text", "text": QUESTION}]
        self._prompt = self._processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )

    def captions(self, photos: list[Path], most_tokens: int = MOST_TOKENS) -> list[str]:
        """Greedy, and cut to the first sentence, which CIDEr rewards."""
        images = [[Image.open(photo).convert("RGB")] for photo in photos]
        inputs = self._processor(
            text=[self._prompt] * len(photos), images=images, return_tensors="pt"
        )
        with torch.inference_mode():
            tokens = self._model.generate(
                **inputs.to(self.dtype), max_new_tokens=most_tokens, do_sample=False
            )
        answers = tokens[:, inputs["input_ids"].shape[1] :]
        texts = self._processor.batch_decode(answers, skip_special_tokens=True)
        return [re.split(r"(?<=[.!?])\s", text.strip())[0] for text in texts]


def quickest_dtype() -> torch.dtype:
    """bfloat16 is quicker only on a processor that has instructions for it."""

    def multiplying(dtype: torch.dtype) -> float:
        tokens, weights = torch.ones(1024, 768, dtype=dtype), torch.ones(3072, 768, dtype=dtype)
        return min(seconds(partial(torch.nn.functional.linear, tokens, weights)) for _ in range(5))

    return min(torch.float32, torch.bfloat16, key=multiplying)


def main() -> None:
    photos, peer = sorted(Path(sys.argv[1]).iterdir()), Peer(quickest_dtype())
    peer.captions(photos[:1], most_tokens=2)  # Warming up is not counted, and nor is loading.
    texts: list[str] = []

    def caption_all() -> None:
        for start in range(0, len(photos), BATCH):
            texts.extend(peer.captions(photos[start : start + BATCH]))

    taken = seconds(caption_all)
    captions = {photo.name: text for photo, text in zip(photos, texts, strict=True)}
    dtype = str(peer.dtype).removeprefix("torch.")
    print(json.dumps({"seconds": taken, "dtype": dtype, "captions": captions}))


if __name__ == "__main__":
    main()
