"""A tiny random SmolVLM in the makers' format, which `transformers` opens too."""

import dataclasses
import json

import ml_dtypes
import numpy as np
from PIL import Image
from safetensors.numpy import save_file

WIDTH, INNER, BLOCKS, HEADS, KEY_HEADS = 48, 64, 2, 6, 2
VISION_WIDTH, IMAGE_SIZE, PATCH, JOINED = 16, 32, 4, 2

_FIRST = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<repo_name>", "<reponame>"]
_LAST = ["<global-img>", "<fake_token_around_image>", "<image>", "<end_of_utterance>"]
_WORDS = "a A red green blue yellow ball on grass sand snow the tag"


def tiny_folder(folder, seed=0, words=_WORDS):
    """Writes the three files that `kc.load(folder)` needs, and returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = _tokenizer(words)
    tokens = tokenizer["added_tokens"][-1]["id"] + 1
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(_config(tokens)))
    save_file(_weights(tokens, seed), folder / "model.safetensors", {"format": "pt"})
    return folder


def pictures():
    """Three of coloured patches: wide, tall and larger than the makers' first resizing."""
    random = np.random.RandomState(0)
    return [
        Image.fromarray(random.randint(0, 256, (5, 5, 3), np.uint8)).resize(size, Image.NEAREST)
        for size in ((50, 37), (29, 61), (300, 200))
    ]


def _tokenizer(words):
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    pieces, merges = [*_FIRST, *map(chr, [*visible, *range(256, 512 - len(visible))])], []
    for word in words.split():
        for length, letter in enumerate(word):
            if f"Ġ{word[:length]}{letter}" not in pieces:
                merges.append([f"Ġ{word[:length]}", letter])
                pieces.append("".join(merges[-1]))
    special = [*enumerate(_FIRST), *enumerate(_LAST, len(pieces))]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": n, "content": t, "special": True, **flags} for n, t in special],
        "pre_tokenizer": {**as_bytes, "use_regex": True},
        "decoder": {**as_bytes, "use_regex": True},
        "model": {"type": "BPE", "vocab": {t: n for n, t in enumerate(pieces)}, "merges": merges},
    }


def _config(tokens):
    return {
        "model_type": "idefics3",
        "scale_factor": JOINED,
        "image_token_id": tokens - 2,
        "pad_token_id": 2,
        "tie_word_embeddings": False,
        "text_config": {
            "model_type": "llama",
            "hidden_size": WIDTH,
            "intermediate_size": INNER,
            "num_hidden_layers": BLOCKS,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KEY_HEADS,
            "vocab_size": tokens,
            "rope_theta": 100_000,
            "rms_norm_eps": 1e-5,
            "pad_token_id": 2,
        },
        "vision_config": {
            "hidden_size": VISION_WIDTH,
            "intermediate_size": 4 * VISION_WIDTH,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "image_size": IMAGE_SIZE,
            "patch_size": PATCH,
        },
    }


def _weights(tokens, seed):
    vision, text, seen = "model.vision_model", "model.text_model", VISION_WIDTH
    block, keys = f"{vision}.encoder.layers.0", WIDTH // HEADS * KEY_HEADS
    biased = {
        f"{vision}.embeddings.patch_embedding": (seen, 3, PATCH, PATCH),
        **{f"{block}.self_attn.{name}_proj": (seen, seen) for name in ("q", "k", "v", "out")},
        **{f"{block}.layer_norm{n}": (seen,) for n in (1, 2)},
        f"{block}.mlp.fc1": (4 * seen, seen),
        f"{block}.mlp.fc2": (seen, 4 * seen),
        f"{vision}.post_layernorm": (seen,),
    }
    of_a_block = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        **{f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qo"},
        **{f"self_attn.{name}_proj": (keys, WIDTH) for name in "kv"},
        **{f"mlp.{name}_proj": (INNER, WIDTH) for name in ("gate", "up")},
        "mlp.down_proj": (WIDTH, INNER),
    }
    shapes = {
        **biased,
        f"{vision}.embeddings.position_embedding": ((IMAGE_SIZE // PATCH) ** 2, seen),
        "model.connector.modality_projection.proj": (WIDTH, JOINED**2 * seen),
        f"{text}.embed_tokens": (tokens, WIDTH),
        **{f"{text}.layers.{n}.{k}": v for n in range(BLOCKS) for k, v in of_a_block.items()},
        f"{text}.norm": (WIDTH,),
        "lm_head": (tokens, WIDTH),
    }
    random, weights = np.random.RandomState(seed), {}
    for name, shape in shapes.items():
        values = random.standard_normal(shape)
        scale = {"lm_head": 3, f"{text}.embed_tokens": 7}.get(name, 1) / np.prod(shape[1:]) ** 0.5
        weights[f"{name}.weight"] = 1 + values / 5 if len(shape) == 1 else scale * values
        if name in biased:
            weights[f"{name}.bias"] = random.standard_normal(shape[0]) / 10
    return {name: values.astype(ml_dtypes.bfloat16) for name, values in weights.items()}


def stand_in(monkeypatch, folder):
    """Builds the presets on a tiny checkpoint, which passes for the makers'.

    A `detailed.keras` that fits it is written beside the folder.
    """
    from keras_caption.models.smolvlm import HintedSmolVLM
    from keras_caption.presets.smolvlm import BASES, base_of
    from tests.learning.banks import bank_along

    tiny = base_of(str(tiny_folder(folder)))
    for name, real in BASES.items():
        monkeypatch.setitem(BASES, name, dataclasses.replace(tiny, revision=real.revision))
    detailed = HintedSmolVLM(summary_encoder="tiny", lora_rank=4)
    detailed.generator.stages.use_names(bank_along(np.eye(16)))
    detailed.save(folder.parent / "detailed.keras")
