"""How often a web export's captions in Chromium differ from those of its own caption.py.

python benchmarks/browser.py SITE PHOTO...

It also counts the photos whose pixels differ, which tells decoding and resizing from the runtime.
"""

from __future__ import annotations

import argparse
import base64
import functools
import shutil
import threading
from collections import Counter
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import nltk
import numpy as np
from playwright.sync_api import sync_playwright

from keras_caption.export.runtime import Captioner

LOAD = "async () => { window.captioner = await (await import('./captioner.js')).Captioner.load() }"
CAPTION = """async ([encoded, size]) => {
    const file = new Blob([Uint8Array.fromBase64(encoded)]);
    const { openPhoto } = await import("./photo.js");
    const { squarePixels } = await import("./resize.js");
    const pixels = new Uint8Array(squarePixels(await openPhoto(file, Infinity), size));
    const { text, sentence } = await captioner.caption(file);
    return [sentence ?? text, pixels.toBase64()];
}"""
OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def compare(site: Path, photos: list[Path]) -> Counter[str]:
    python, counts = Captioner(site), Counter[str]()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=str(site))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as driver:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=[OFFLINE])
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/tokens.txt")
        page.evaluate(LOAD)
        for photo in photos:
            encoded = base64.b64encode(photo.read_bytes()).decode()
            text, pixels = page.evaluate(CAPTION, [encoded, python.metadata["image_size"]])
            seen = np.frombuffer(base64.b64decode(pixels), np.uint8)
            counts["other pixels"] += not np.array_equal(seen, python.pixels(photo).ravel())
            expected = python.caption(photo)
            words = nltk.edit_distance(text.split(), expected.split())
            counts[("same caption", "one word differs", "more words differ")[min(words, 2)]] += 1
            if words:
                print(f"{photo.name}\n  browser: {text}\n  Python:  {expected}", flush=True)
        server.shutdown()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path)
    parser.add_argument("photos", nargs="+", type=Path)
    arguments = parser.parse_args()
    for name, count in compare(arguments.site, arguments.photos).most_common():
        print(f"{name}: {count} of {len(arguments.photos)}")


if __name__ == "__main__":
    main()
