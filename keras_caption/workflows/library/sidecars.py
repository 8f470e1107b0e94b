"""A file beside each photo: plain text for training tools, or XMP for photo managers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from keras_caption.data.readers.text import read_text
from keras_caption.errors import CaptionError
from keras_caption.files import atomic_path
from keras_caption.outputs import Output
from keras_caption.workflows.library.descriptions import caption_inside, persons_caption
from keras_caption.workflows.library.wording import UNWRITABLE
from keras_caption.workflows.library.xmp import NotXmp, Xmp


class TextSidecar:
    """`dog.txt` beside `dog.jpg`, which holds nothing but the caption."""

    def __init__(self, photo: Path):
        self.path = photo.with_suffix(".txt")

    def caption(self) -> str | None:
        if not _content(self.path).strip():
            return None
        return read_text(self.path).strip() or None

    def with_caption(self, text: str) -> bytes:
        return f"{text}\n".encode()


class XmpSidecar:
    """`dog.jpg.xmp`, unless there is only a `dog.xmp`, which the new file would hide."""

    def __init__(self, photo: Path):
        self._photo = photo
        names = [stem + end for stem in (photo.name, photo.stem) for end in (".xmp", ".XMP")]
        paths = list(map(photo.with_name, names))
        self.path = next(filter(os.path.lexists, paths), paths[0])

    def caption(self) -> str | None:
        return persons_caption(self._xmp().captions()) or caption_inside(self._photo)

    def with_caption(self, text: str) -> bytes:
        xmp = self._xmp()
        xmp.set_caption(UNWRITABLE.sub(" ", text))
        return xmp.content()

    def _xmp(self) -> Xmp:
        try:
            return Xmp(_content(self.path))
        except NotXmp as error:
            raise CaptionError(
                f"{self.path} is left as it is, because it is not valid XMP ({error}). "
                "Repair it, or move it away."
            ) from None


KINDS: dict[str, type[TextSidecar | XmpSidecar]] = {"txt": TextSidecar, "xmp": XmpSidecar}


class Sidecars:
    """Decides which sidecars a run may write. A problem with one raises a `CaptionError`."""

    def __init__(self, kind: str, overwrite: bool = False):
        self._kind = KINDS[kind]
        self._overwrite = overwrite
        self._owners: dict[str, str] = {}

    def kept_caption(self, photo: Path) -> str | None:
        """The caption that is there and must stay."""
        return None if self._overwrite else self._kind(photo).caption()

    def claim(self, photo: Path) -> None:
        """Reserves the photo's sidecar, which `dog.jpg` and `dog.png` may have in common."""
        path = str(self._kind(photo).path)
        if (owner := self._owners.setdefault(path, photo.name)) != photo.name:
            raise CaptionError(
                f"{photo} gets no sidecar, because {path} is that of {owner}. Rename one of them."
            )

    def outputs(self) -> Iterator[Output]:
        """The folders of the claimed sidecars, and those of them that exist."""
        for folder in {Path(path).parent for path in self._owners}:
            yield Output(folder, "--sidecar", folder=True)
        for path in filter(os.path.lexists, self._owners):
            yield Output(path, "--sidecar", is_ours=lambda _: True)  # `kept_caption` has judged.

    def write(self, photo: Path, text: str) -> bool:
        """False if it has a caption by now, which someone may write during a long run."""
        if self.kept_caption(photo) is not None:
            return False
        sidecar = self._kind(photo)
        content = sidecar.with_caption(text)
        with atomic_path(sidecar.path) as partial:
            partial.write_bytes(content)
        return True


def _content(path: Path) -> bytes:
    try:
        if path.is_file():
            return path.read_bytes()
        if not path.exists():
            return b""
        problem = "it is not an ordinary file"
    except OSError as error:
        problem = str(error.strerror).lower()
    raise CaptionError(f"Cannot use {path} as a sidecar: {problem}. Check it, or rename the photo.")
