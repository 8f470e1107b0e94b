"""Captions photos with the TFLite model beside this file: python caption.py PHOTO...

It needs only: pip install numpy pillow ai-edge-litert
"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_caption.data.pixels import square_pixels, upright_rgb

FORMAT_VERSIONS = (1, 2)  # Version 2 has a file for each signature.


class Captioner:
    """An exported bundle. `Captioner(folder).caption("dog.jpg")` gives a string.

    `delegates`, from `load_delegate`, run the encoder. The search stays on the CPU, as it has a
    loop, and numbers that do not fit in the float16 of a GPU.
    """

    def __init__(
        self,
        folder: str | Path,
        threads: int | None = None,
        interpreter: Any = None,
        delegates: Sequence[Any] = (),
    ):
        if interpreter is None:
            from ai_edge_litert import interpreter as litert

            interpreter = litert.Interpreter
        folder = Path(folder)
        self.metadata = json.loads((folder / "metadata.json").read_bytes())
        if self.metadata["format_version"] not in FORMAT_VERSIONS:
            raise ValueError("metadata.json is of another version. Use the caption.py beside it")
        tokens = (folder / "vocabulary.txt").read_text(encoding="utf-8").split("\n")[:-1]
        self._pieces = [f" {token}" for token in tokens]
        for index in self.metadata["no_space_before"]:
            self._pieces[index] = tokens[index].removeprefix("##")
        for index in self.metadata["special_ids"].values():
            self._pieces[index] = ""
        encode_file, search_file = (
            str(folder / (self.metadata["signatures"][name].get("file") or self.metadata["model"]))
            for name in ("encode", "search")
        )
        threads = threads or min(4, os.cpu_count() or 1)
        encoder = searcher = interpreter(model_path=search_file, num_threads=threads)
        # A delegate takes every signature of its interpreter.
        if delegates or encode_file != search_file:
            encoder = interpreter(
                model_path=encode_file, num_threads=threads, experimental_delegates=list(delegates)
            )
        self._encode = encoder.get_signature_runner("encode")
        self._search = searcher.get_signature_runner("search")

    def caption(self, photo: Any) -> str:
        """The best caption of a path or an open binary file."""
        return self.texts(self.outputs(self.encode(self.pixels(photo))))[0]

    def pixels(self, photo: Any) -> np.ndarray:
        with Image.open(photo) as image:
            if image.width * image.height > self.metadata["max_pixels"]:
                raise ValueError("it has too many pixels. Scale it down.")
            return square_pixels(upright_rgb(image), self.metadata["image_size"])

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """`[size, size, 3]` in 0..255 to the features of one photo."""
        return self._encode(pixels=pixels[None].astype(np.float32))["features"][0]

    def search(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every beam's token ids and score, best first."""
        found = self.outputs(features)
        return found["tokens"], found["scores"]

    def outputs(self, features: np.ndarray) -> dict[str, np.ndarray]:
        """All that the search gives for one photo, by name, such as each beam's `confidence`."""
        return {name: value[0] for name, value in self._search(features=features[None]).items()}

    def texts(self, outputs: dict[str, np.ndarray]) -> list[str]:
        """Every beam's caption, as a sentence if the model was exported with `--sentence`."""
        if "sentence_tokens" not in outputs:
            return list(map(self.text, outputs["tokens"]))
        pieces = self.metadata["sentence_pieces"]
        return ["".join(pieces[i] for i in ids).strip() for ids in outputs["sentence_tokens"]]

    def text(self, tokens: np.ndarray) -> str:
        return "".join(self._pieces[token] for token in tokens).strip()


def _delegate(library: str) -> Any:
    from ai_edge_litert.interpreter import load_delegate

    try:
        return load_delegate(library)
    except (OSError, ValueError, AttributeError) as error:
        sys.exit(f"error: {library} is not a delegate that can be loaded: {error}")


def main() -> int:
    parser = argparse.ArgumentParser(description="Prints path<TAB>caption for each photo.")
    parser.add_argument("photos", nargs="+", metavar="PHOTO")
    parser.add_argument("--threads", type=int, metavar="N", help="default: the cores, up to 4")
    parser.add_argument("--delegate", metavar="LIBRARY", help="a delegate for the encoder")
    arguments = parser.parse_args()
    try:
        delegates = [_delegate(arguments.delegate)] if arguments.delegate else []
        folder = Path(__file__).resolve().parent
        captioner = Captioner(folder, arguments.threads, delegates=delegates)
    except ImportError as error:
        sys.exit(f"error: {error}. Run: pip install ai-edge-litert")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}. Keep the exported files together in one folder.")
    failed = False
    for path in arguments.photos:
        try:
            caption = captioner.caption(path)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            print(f"error: {path} cannot be read as a photo: {error}", file=sys.stderr)
            failed = True
        else:
            print(f"{path}\t{caption}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
