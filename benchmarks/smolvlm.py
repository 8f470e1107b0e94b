"""The peer: SmolVLM in `transformers`. It captions a folder, and prints JSON.

    python benchmarks/smolvlm.py FOLDER [--prompt TEXT ...] [--float32] [--fine-tune TRAIN]

It needs only: pip install torch transformers peft pillow
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from timing import seconds
from transformers import AutoModelForImageTextToText, AutoProcessor

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "Write a short caption for this photo."
BATCH = 16
MOST_TOKENS = 30


class Peer:
    def __init__(self, name: str, dtype: torch.dtype):
        self.dtype = dtype
        self._model = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype).eval()
        # Splitting would encode each photo as up to 17 tiles.
        self._processor = AutoProcessor.from_pretrained(name, do_image_splitting=False)

    def answers(self, photos: list[Path], prompts: list[str], most_tokens: int) -> list[list[str]]:
        """For each prompt, the greedy answers. The photos are encoded once for all prompts."""
        answers, seen = [], None
        for prompt in prompts:
            inputs = self._inputs(photos, [self._chat(prompt)] * len(photos))
            pixels, mask = inputs.pop("pixel_values"), inputs.pop("pixel_attention_mask")
            with torch.inference_mode():
                if seen is None:
                    seen = {"image": self._model.get_image_features(pixels, mask, return_dict=True)}
                tokens = self._model.generate(
                    **inputs, mm_encoder_outputs=seen, max_new_tokens=most_tokens, do_sample=False
                )
            new = tokens[:, inputs["input_ids"].shape[1] :]
            texts = self._processor.batch_decode(new, skip_special_tokens=True)
            answers.append([text.strip() for text in texts])
        return answers

    def fine_tune(self, folder: Path, prompt: str, epochs: int, most_steps: int) -> dict[str, Any]:
        """LoRA on every projection of the language model, with photos encoded in each step."""
        from peft import LoraConfig, get_peft_model

        rows = list(map(json.loads, (folder / "metadata.jsonl").read_text().splitlines()))
        lora = LoraConfig(r=8, lora_alpha=8, target_modules=r".*text_model.*_proj")
        torch.manual_seed(0)
        self._model = get_peft_model(self._model, lora).train()
        optimizer = torch.optim.AdamW(self._model.parameters(), 5e-4)
        batches = [each for _ in range(epochs) for each in torch.randperm(len(rows)).split(4)]
        asked = self._inputs([folder / rows[0]["file_name"]], [self._chat(prompt)])["input_ids"]
        step_seconds = []
        for batch in batches[:most_steps]:
            began = time.perf_counter(), time.process_time()
            inputs = self._inputs(
                [folder / rows[index]["file_name"] for index in batch],
                [self._chat(prompt, rows[index]["text"]) for index in batch],
            )
            labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
            labels[:, : asked.shape[1]] = -100
            self._model(**inputs, labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            step_seconds.append((time.perf_counter() - began[0], time.process_time() - began[1]))
        self._model = self._model.merge_and_unload().eval()
        return {"steps": len(batches), "step_seconds": step_seconds}

    def _chat(self, prompt: str, answer: str | None = None) -> str:
        turns = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
        if answer is not None:
            turns.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
        return self._processor.apply_chat_template(turns, add_generation_prompt=answer is None)

    def _inputs(self, photos: list[Path], chats: list[str]) -> Any:
        images = [[ImageOps.exif_transpose(Image.open(photo)).convert("RGB")] for photo in photos]
        inputs = self._processor(
            text=chats, images=images, padding=True, padding_side="right", return_tensors="pt"
        )
        return inputs.to(self.dtype)


def quickest_dtype() -> torch.dtype:
    """bfloat16 is quicker only on a processor that has instructions for it."""

    def multiplying(dtype: torch.dtype) -> float:
        tokens, weights = torch.ones(1024, 768, dtype=dtype), torch.ones(3072, 768, dtype=dtype)
        return min(seconds(partial(torch.nn.functional.linear, tokens, weights)) for _ in range(5))

    return min(torch.float32, torch.bfloat16, key=multiplying)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=NAME)
    parser.add_argument("--prompt", action="append")
    parser.add_argument("--most-tokens", type=int, default=MOST_TOKENS)
    parser.add_argument("--float32", action="store_true", help="and not the quickest precision")
    parser.add_argument("--fine-tune", type=Path, help="photos with a metadata.jsonl")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--most-steps", type=int, default=sys.maxsize)
    return parser.parse_args()


def main() -> None:
    given = parse_arguments()
    photos = sorted(path for path in given.folder.iterdir() if path.suffix != ".jsonl")
    prompts = given.prompt or [QUESTION]
    peer = Peer(given.model, torch.float32 if given.float32 else quickest_dtype())
    report: dict[str, Any] = {"dtype": str(peer.dtype).removeprefix("torch.")}
    if given.fine_tune:
        report |= peer.fine_tune(given.fine_tune, prompts[0], given.epochs, given.most_steps)
    else:
        peer.answers(photos[:1], prompts[:1], 2)  # Warming up is not counted, and nor is loading.
    answers: dict[str, list[str]] = {}

    def caption_all() -> None:
        for start in range(0, len(photos), BATCH):
            batch = photos[start : start + BATCH]
            by_photo = zip(*peer.answers(batch, prompts, given.most_tokens), strict=True)
            answers.update(zip((photo.name for photo in batch), map(list, by_photo), strict=True))

    report["seconds"] = seconds(caption_all)
    # The first sentence of the first answer, as CIDEr rewards that.
    captions = {name: re.split(r"(?<=[.!?])\s", texts[0])[0] for name, texts in answers.items()}
    print(json.dumps({**report, "captions": captions, "answers": answers}))


if __name__ == "__main__":
    main()
