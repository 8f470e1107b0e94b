"""Records what `transformers` makes of the tests' tiny SmolVLM, for the tests to compare with.

pip install torch transformers pillow ml-dtypes
python -m pipelines.smolvlm_reference
"""

from __future__ import annotations

import json
import runpy
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

_TESTS = Path(__file__).parents[1] / "tests"
_PROMPTS = ("a ball", "Say: é 12\non the tag")
_MOST_TOKENS = 12


def answer(folder: Path, picture: Any, prompt: str, size: int) -> dict[str, Any]:
    model = transformers.Idefics3ForConditionalGeneration.from_pretrained(
        folder, dtype=torch.float32
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    processor = transformers.Idefics3ImageProcessorPil(
        do_image_splitting=False,
        size={"longest_edge": 4 * size},
        max_image_size={"longest_edge": size},
    )
    around, image = "<fake_token_around_image>", "<image>" * model.model.image_seq_len
    chat = f"<|im_start|>User:{around}<global-img>{image}{around}{prompt}<end_of_utterance>\n"
    inputs = tokenizer(f"{chat}Assistant:", return_tensors="pt")["input_ids"]
    found = model.generate(
        inputs,
        **processor([picture], return_tensors="pt"),
        max_new_tokens=_MOST_TOKENS,
        suppress_tokens=list(tokenizer.added_tokens_decoder),
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    tokens = found.sequences[0, inputs.shape[1] :]
    logits = torch.cat(found.logits).gather(1, tokens[:, None])[:, 0]
    return {"prompt": prompt, "tokens": tokens.tolist(), "logits": logits.tolist()}


def main() -> None:
    tiny = runpy.run_path(str(_TESTS / "smolvlm.py"))
    with tempfile.TemporaryDirectory() as temporary:
        folder, size = tiny["tiny_folder"](Path(temporary)), tiny["IMAGE_SIZE"]
        answers = [
            [answer(folder, picture, prompt, size) for prompt in _PROMPTS]
            for picture in tiny["pictures"]()
        ]
    (_TESTS / "fixtures" / "smolvlm-reference.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
