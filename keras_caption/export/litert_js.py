"""LiteRT.js, the browser's runtime: fetched once from npm, and checked against its hash.

A site holds its own copy, so that it works offline and no other host learns of its visitors. The
runtime is too large for our wheel and is not on PyPI. The download is that of `storage.fetching`,
as a library such as pooch would trust other certificates and proxies than our other downloads do.
"""

from __future__ import annotations

import base64
import hashlib
import io
import logging
import os
import tarfile
from contextlib import suppress
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.storage import fetching
from keras_caption.storage.files import atomic_path, cache_folder

VERSION = "2.5.3"

_REGISTRY = "https://registry.npmjs.org"
_SHA512 = {
    "core": (
        "PlGmbMOq9WitX7FO0jhbdJw9GthatsyuCQXjTt/wJZo0FLaw48q4tz8IwqgqCIkviYGr9OFDL1kCnN4nzWoyJQ=="
    ),
    "wasm-utils": (
        "4fJiw6tBQnIs+0jH/OQ16nYOiSl8/+zZnn5h2ul8aTKHi05sVqZW580Tmk78pC2kT39A9OYBVdFawteZ/sI1kQ=="
    ),
}
# A browser loads one of the two builds. The second is for those without relaxed SIMD.
_BUILDS = [
    f"litert_wasm_{build}.{suffix}"
    for build in ("internal", "compat_internal")
    for suffix in ("js", "wasm")
]
_NOTICE = f"""LiteRT.js {VERSION} (@litertjs/core and @litertjs/wasm-utils), by Google,
under the Apache License 2.0: https://www.apache.org/licenses/LICENSE-2.0
In core.js, the import of wasm-utils was changed to a relative path.
"""

FILES = tuple(f"litert/{name}" for name in ("core.js", "wasm-utils.js", "NOTICE.txt", *_BUILDS))

logger = logging.getLogger(__name__)


def runtime_files() -> dict[str, bytes]:
    """The content of each of `FILES`."""
    core, helper = _package("core"), _package("wasm-utils")
    # A browser knows no package names, and an import map does not reach into a worker.
    script = core["dist/index.js"].replace(b'"@litertjs/wasm-utils"', b'"./wasm-utils.js"')
    builds = [core[f"wasm/{name}"] for name in _BUILDS]
    contents = (script, helper["dist/index.js"], _NOTICE.encode(), *builds)
    return dict(zip(FILES, contents, strict=True))


def _package(name: str) -> dict[str, bytes]:
    with tarfile.open(fileobj=io.BytesIO(_archive(name))) as archive:
        return {
            member.name.removeprefix("package/"): file.read()
            for member in archive
            if (file := archive.extractfile(member))
        }


def _archive(name: str) -> bytes:
    cached = cache_folder("litert-js") / f"{name}-{VERSION}.tgz"
    with suppress(OSError):
        if _is_pinned(name, content := cached.read_bytes()):
            return content
        logger.warning("%s is damaged, and is downloaded again.", cached)
    content = _download(name, cached)
    try:
        with atomic_path(cached) as partial:
            partial.write_bytes(content)
    except OSError as error:
        logger.warning("It could not be kept in %s: %s.", cached.parent, error.strerror)
    return content


def _download(name: str, cached: Path) -> bytes:
    registry = (os.environ.get("NPM_CONFIG_REGISTRY") or _REGISTRY).rstrip("/")
    package, host = f"@litertjs/{name} {VERSION}", fetching.host_of(registry)
    logger.warning("Downloading %s (once) from %s to %s.", package, host, cached.parent)
    try:
        content = fetching.download(f"{registry}/@litertjs/{name}/-/{cached.name}")
    except fetching.DownloadError as error:
        raise CaptionError(
            f"Could not download {package} from {host} ({error}). Check the connection, name a "
            "mirror in NPM_CONFIG_REGISTRY, or export once on a connected machine and copy that "
            f"machine's folder to {cached.parent}."
        ) from error
    if not _is_pinned(name, content):
        raise CaptionError(
            f"What {host} sent is not {package}: it has another hash, and was discarded. Check "
            "for a proxy or a login page, then try again."
        )
    return content


def _is_pinned(name: str, content: bytes) -> bool:
    return hashlib.sha512(content).digest() == base64.b64decode(_SHA512[name])
