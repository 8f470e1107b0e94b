"""The exported page in headless Chromium, with a bundle of version 1."""

import base64
import functools
import io
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image, ImageCms

from keras_caption.data.images import load_pixels
from keras_caption.export import runtime, web
from tests import support
from tests.export.photos import encoded, exif, patches

BALL = encoded(support.draw_ball(support.COLOURS["red"], support.GROUNDS["coal"]), "PNG")
TO_FILE = "new File([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))], 'a.png')"


class Files(SimpleHTTPRequestHandler):
    def log_message(self, format, *arguments):
        self.server.requests.append(self.requestline)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("www") / "in a folder"
    shutil.copytree(support.FIXTURES / "bundle-v1", folder)
    (folder / "litert").mkdir()
    for name, content in web.site_files().items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def server(site):
    handler = functools.partial(Files, directory=site.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}/{site.name}/", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def ready(browser, server):
    """One page for most tests, as starting the runtime is what takes time."""
    page, errors = browser.new_page(viewport={"width": 320, "height": 640}), []
    page.on("pageerror", errors.append)
    # Playwright intercepts choosers only a moment after the first listener, and a key is quicker.
    page.on("filechooser", lambda chooser: None)
    page.goto(server.url)
    page.get_by_text("The model is ready.").wait_for()
    yield page
    page.close()
    assert not errors


@pytest.fixture
def page(ready):
    ready.evaluate("document.getElementById('results').replaceChildren()")
    return ready


@pytest.fixture
def new_page(browser):
    page = browser.new_page()
    yield page
    page.close()


def upload(name, content):
    return {"name": name, "mimeType": "image/png", "buffer": content}


def captions(page, count):
    done = page.locator(".caption:not(.note)")
    done.nth(count - 1).wait_for()
    return done.all_text_contents()


def browser_pixels(page, content, size):
    script = f"""async ([text, size]) => {{
        const {{ openPhoto }} = await import("./photo.js");
        const {{ squarePixels }} = await import("./resize.js");
        return squarePixels(await openPhoto({TO_FILE}, 1e8), size).join();
    }}"""
    values = page.evaluate(script, [base64.b64encode(content).decode(), size])
    return np.array(values.split(","), int).reshape(size, size, 3)


def test_chosen_photos_get_their_captions_and_stay_on_the_device(page, server, balls):
    server.requests.clear()
    page.focus("#choose")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Enter")
    chooser.value.set_files(list(balls))
    assert captions(page, len(balls)) == list(balls.values())
    assert page.locator(".confidence").all_text_contents() == [""] * len(balls)
    assert not server.requests


@pytest.mark.parametrize(
    "event",
    [
        "new DragEvent('drop', { dataTransfer: data })",
        "new ClipboardEvent('paste', { clipboardData: data })",
    ],
)
def test_dropped_and_pasted_photos(page, event):
    script = f"""(text) => {{
        const data = new DataTransfer();
        data.items.add({TO_FILE});
        document.dispatchEvent({event});
    }}"""
    page.evaluate(script, base64.b64encode(BALL).decode())
    assert captions(page, 1) == ["a red ball on coal"]


def test_a_file_that_is_no_photo_gets_a_message_and_its_name_stays_text(page):
    name = "<img src=x onerror=alert(1)>" + "long" * 30
    wide = encoded(Image.new("1", (40_000, 1)), "PNG")
    files = [(name, b"words"), ("empty", b""), ("wide", wide), ("ball", BALL)]
    page.set_input_files("#files", [upload(*file) for file in files])
    words, empty, too_wide, ball = captions(page, 4)
    assert "not a photo" in words and words == empty and "too large" in too_wide
    assert ball == "a red ball on coal"
    assert page.locator(".name").first.text_content() == name
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_the_module_agrees_with_the_python_runtime(page, site):
    photos = [encoded(patches(seed=seed).convert("RGB"), "PNG") for seed in range(6)]
    script = f"""async (texts) => {{
        const captioner = await (await import("./captioner.js")).Captioner.load({{
            onProgress: (progress) => (window.last = progress),
        }});
        const found = await Promise.all(texts.map((text) => captioner.caption({TO_FILE})));
        captioner.close();
        return found;
    }}"""
    results = page.evaluate(script, [base64.b64encode(photo).decode() for photo in photos])
    device = runtime.Captioner(site)
    for photo, found in zip(photos, results, strict=True):
        tokens, scores = device.search(device.encode(device.pixels(io.BytesIO(photo))))
        assert found["text"] == device.text(tokens[0])
        assert found["score"] == pytest.approx(scores[0], abs=0.02)
    assert page.evaluate("last.loaded === last.total && last.total > 9e6")


def test_any_size_is_resized_exactly_as_in_python(page):
    random = np.random.default_rng(0)
    for height, width in [
        (1, 1),
        (32, 32),
        (5, 300),
        (4200, 33),
        *random.integers(2, 200, (6, 2)),
    ]:
        photo = encoded(Image.fromarray(random.integers(0, 256, (height, width, 3), "u1")), "PNG")
        np.testing.assert_array_equal(browser_pixels(page, photo, 32), load_pixels(photo, 32))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_photos_are_turned_by_their_exif(page, format):
    image = patches((91, 70)).convert("RGB")
    tags = [exif(orientation, "<>"[orientation % 2]) for orientation in range(1, 10)]
    for tag in (*tags, exif(6)[:20]):
        photo = encoded(image, format, exif=tag, lossless=True)
        np.testing.assert_allclose(browser_pixels(page, photo, 16), load_pixels(photo, 16), atol=1)


def test_transparency_grey_and_colour_profiles_are_treated_as_in_python(page):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, green = profile.index(b"rXYZ"), profile.index(b"gXYZ")
    profile[red], profile[green] = profile[green], profile[red]  # would swap the two colours
    for photo in (
        encoded(patches(), "PNG"),
        encoded(patches().convert("L"), "JPEG"),
        encoded(patches().convert("RGB"), "GIF"),
        encoded(patches().convert("RGB"), "JPEG", icc_profile=bytes(profile)),
    ):
        np.testing.assert_allclose(browser_pixels(page, photo, 16), load_pixels(photo, 16), atol=2)


def test_confidence_and_spelling_are_shown_for_a_model_that_has_them(new_page, server):
    module = """
        import { describe, wordPieces } from "./text.js";
        const metadata = {
            no_space_before: [2], special_ids: { pad: 0 }, sentence_pieces: ["", " <b>Tom", "."],
        };
        const outputs = {
            tokens: [1, 2, 0, 1, 0, 0], scores: [-1, -2],
            confidence: [0.734], sentence_tokens: [1, 2, 0, 1, 0, 0],
        };
        window.found = describe(outputs, wordPieces("<pad>\\ntom\\n##cat\\n", metadata), metadata);
        const preview = await createImageBitmap(new ImageData(1, 1));
        export const Captioner = { load: () => ({ caption: () => ({ ...found, preview }) }) };
    """
    new_page.route(
        "**/captioner.js", lambda r: r.fulfill(body=module, content_type="text/javascript")
    )
    new_page.goto(server.url)
    new_page.set_input_files("#files", upload("ball", BALL))
    assert captions(new_page, 1) == ["<b>Tom."]
    assert new_page.inner_text(".confidence") == "Confidence 73%"
    assert new_page.evaluate("found.text") == "tomcat"


def test_a_missing_model_is_named(new_page, server, site):
    shutil.copytree(site, site.with_name("broken"), ignore=shutil.ignore_patterns("*.tflite"))
    new_page.goto(server.url.replace(site.name, "broken"))
    new_page.set_input_files("#files", upload("ball", BALL))
    assert "could not be loaded" in captions(new_page, 1)[0]
    assert "captioner.tflite is missing" in new_page.inner_text("#status")


def test_opened_as_a_file_it_says_how_to_serve_it(new_page, site):
    new_page.goto((site / "index.html").as_uri())
    assert "python -m http.server" in new_page.inner_text("#status.problem")
