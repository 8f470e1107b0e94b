"""Which of the makers' SmolVLM checkpoints a model is built on. Loads no TensorFlow."""

from __future__ import annotations

import dataclasses
import functools
import json
from pathlib import Path

import xxhash

from keras_caption.errors import CaptionError
from keras_caption.storage.files import atomic_path, cache_folder

ARCHITECTURE = "smolvlm"
CONFIG, TOKENIZER, WEIGHTS = FILES = ("config.json", "tokenizer.json", "model.safetensors")
MAX_LORA_RANK = 256
DETAILED = "detailed"  # the preset that adds a bank of names and adapters to the 500M

_MODEL_TYPES = ("idefics3", "smolvlm")
_CHUNK_BYTES = 2**22


@dataclasses.dataclass(frozen=True)
class Shapes:
    """Of the language model, then of the encoder."""

    width: int
    feed_forward: int
    blocks: int
    heads: int
    key_heads: int  # each serves a group of the heads
    tokens: int = 49_280
    rotary_base: float = 100_000
    epsilon: float = 1e-5
    image_size: int = 512
    patch: int = 16
    joined: int = 4  # so many patches a side make one of the language model's tokens
    vision_width: int = 768
    vision_blocks: int = 12
    vision_heads: int = 12

    @property
    def depth(self) -> int:
        return self.width // self.heads

    @property
    def grid(self) -> int:
        return self.image_size // self.patch // self.joined


@dataclasses.dataclass(frozen=True)
class Base:
    source: str  # a name on the hub, or a folder
    revision: str  # the hub's commit, or a digest of the folder's files
    shapes: Shapes
    download_mib: int = 0  # 0 for a folder


BASES = {
    "smolvlm-256m": Base(
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
        Shapes(width=576, feed_forward=1536, blocks=30, heads=9, key_heads=3),
        download_mib=489,
    ),
    "smolvlm-500m": Base(
        "HuggingFaceTB/SmolVLM-500M-Instruct",
        "753c1752602b5e739af7a7fa6947a635051897a3",
        Shapes(width=960, feed_forward=2560, blocks=32, heads=15, key_heads=5),
        download_mib=968,
    ),
}


def is_makers_folder(path: Path) -> bool:
    return (path / CONFIG).is_file() and not (path / "model.keras").exists()


def base_of(name: str) -> Base:
    """Of a preset's name, or of a folder with the makers' files."""
    if name in BASES:
        return BASES[name]
    files = [Path(name, file) for file in FILES]
    if missing := [file.name for file in files if not file.is_file()]:
        raise CaptionError(
            f"SmolVLM's files are needed in {name}, which lacks {', '.join(missing)}. Put the "
            f"makers' files there, or use a preset: {', '.join(BASES)}."
        )
    return _in_folder(name, *((file.stat().st_size, file.stat().st_mtime_ns) for file in files))


def description_of(folder: Path, preset: Path) -> Path:
    """A file like the `preset`'s description, which names the folder as its base."""
    name = str(folder.resolve())
    config = json.loads(preset.read_bytes())
    config["arguments"]["encoder"] = name
    config["encoder_fingerprint"] = base_of(name).revision
    config["metadata"] = {}
    content = json.dumps(config).encode()
    path = cache_folder("descriptions") / xxhash.xxh3_64_hexdigest(content) / f"{folder.name}.json"
    if not path.exists():
        with atomic_path(path) as partial:
            partial.write_bytes(content)
    return path


@functools.lru_cache(maxsize=4)
def _in_folder(name: str, *_versions: tuple[int, int]) -> Base:
    shapes, digest = _shapes(Path(name, CONFIG)), xxhash.xxh3_128()
    for file in FILES:
        with Path(name, file).open("rb") as opened:
            while chunk := opened.read(_CHUNK_BYTES):
                digest.update(chunk)
    return Base(name, digest.hexdigest(), shapes)


def _shapes(path: Path) -> Shapes:
    try:
        config = json.loads(path.read_bytes())
        if config["model_type"] not in _MODEL_TYPES:
            raise ValueError(f"it describes a {config['model_type']!r}")
        text, vision = config["text_config"], config["vision_config"]
        return Shapes(
            width=int(text["hidden_size"]),
            feed_forward=int(text["intermediate_size"]),
            blocks=int(text["num_hidden_layers"]),
            heads=int(text["num_attention_heads"]),
            key_heads=int(text["num_key_value_heads"]),
            tokens=int(text["vocab_size"]),
            # transformers 5 has moved it.
            rotary_base=float(text.get("rope_parameters", text)["rope_theta"]),
            epsilon=float(text["rms_norm_eps"]),
            image_size=int(vision["image_size"]),
            patch=int(vision["patch_size"]),
            joined=int(config["scale_factor"]),
            vision_width=int(vision["hidden_size"]),
            vision_blocks=int(vision.get("num_hidden_layers", 12)),
            vision_heads=int(vision["num_attention_heads"]),
        )
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise CaptionError(
            f"{path} is not the configuration of a SmolVLM: {cause}. A folder must hold a "
            "training run of keras-caption, or the files of SmolVLM-256M or SmolVLM-500M."
        ) from None
