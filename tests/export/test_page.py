"""The exported page and its module, with a tiny model that comes in three parts."""

import base64
import functools
import io
import shutil
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from keras_caption.export import runtime, web
from keras_caption.export.formats import export_kind
from keras_caption.images.photos import load_pixels
from tests import support
from tests.export.photos import encoded, exif, patches

BALL = encoded(support.draw_ball(support.COLOURS["red"], support.GROUNDS["coal"]), "PNG")
PART = "captioner.tflite.002"
KEPT_FOR_OFFLINE = "navigator.serviceWorker.ready.then(() => true)"
TO_FILE = "new File([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))], 'a.png')"


class Files(SimpleHTTPRequestHandler):
    """Serves a folder. `server.faults` lists, by file name, what goes wrong with each request.

    A fault is a status, `"cut"`, `"stall"`, or a function that changes the content. A cut or a
    stall comes after 1,000 bytes. With `server.ranges`, it answers requests for a file's rest.
    """

    def do_GET(self):
        path, server = Path(self.translate_path(self.path)), self.server
        server.requests.append(path.name)
        if server.is_offline:
            return self.connection.close()
        faults, start = server.faults.get(path.name), 0
        if server.ranges is not None and (asked := self.headers["Range"]):
            server.ranges.append(start := int(asked.removeprefix("bytes=").rstrip("-")))
        if not (faults or start):
            return super().do_GET()
        fault = faults.pop(0) if faults else bytes
        content = path.read_bytes()[start:]
        sent = fault(content) if callable(fault) else content[:1000]
        self.send_response(fault if isinstance(fault, int) else 206 if start else 200)
        if start:
            size = start + len(content)
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        self.send_header("Content-Length", len(sent if callable(fault) else content))
        self.send_header("Content-Type", self.guess_type(path))
        self.end_headers()
        self.wfile.write(sent)
        if fault == "cut":
            time.sleep(0.5)  # A browser drops the bytes that arrive together with the break.
        if fault == "stall":
            server.stalled.set()
            self.rfile.read()

    def log_message(self, format, *arguments):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("www") / "in a folder"
    with export_kind("web").destination(folder).folder() as staged:
        shutil.copytree(support.FIXTURES / "bundle-v4", staged, dirs_exist_ok=True)
        web.write_page(staged)
    return folder


@pytest.fixture(scope="module")
def server(site):
    handler = functools.partial(Files, directory=site.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/{site.name}/"
        server.requests, server.faults, server.stalled = [], {}, threading.Event()
        server.ranges, server.is_offline = None, False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def ready(browser, server):
    """One page for most tests, as starting the runtime is what takes time."""
    page, errors = browser.new_page(viewport={"width": 320, "height": 640}), []
    page.on("pageerror", lambda error: errors.append(error))
    # Playwright intercepts choosers only a moment after the first listener, and a key is quicker.
    page.on("filechooser", lambda chooser: None)
    page.goto(server.url)
    page.get_by_text("The model is ready.").wait_for()
    page.evaluate(KEPT_FOR_OFFLINE)
    yield page
    page.close()
    assert not errors


@pytest.fixture
def page(ready):
    ready.evaluate("for (const row of rows.splice(0)) row.item.remove()")
    return ready


@pytest.fixture
def new_page(tabs, server):
    server.requests.clear()
    server.stalled.clear()
    yield tabs.new_page()
    server.faults.clear()
    server.ranges, server.is_offline = None, False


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


def test_chosen_photos_get_their_captions_and_stay_on_the_device(page, server, tmp_path):
    balls = support.write_balls(tmp_path)
    server.requests.clear()
    page.focus("#choose")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Enter")
    chooser.value.set_files(list(balls))
    assert captions(page, len(balls)) == list(balls.values())
    assert page.locator(".confidence").all_text_contents() == [""] * len(balls)
    assert not server.requests


@pytest.mark.parametrize(("event", "field"), [("drop", "dataTransfer"), ("paste", "clipboardData")])
def test_dropped_and_pasted_photos(page, event, field):
    script = f"""(text) => {{
        const data = new DataTransfer();
        data.items.add({TO_FILE});
        document.dispatchEvent(Object.assign(new Event("{event}"), {{ {field}: data }}));
    }}"""
    page.evaluate(script, base64.b64encode(BALL).decode())
    assert captions(page, 1) == ["a red ball on coal"]


def test_each_pasted_photo_has_a_name_of_its_own(page):
    script = """(names) => {
        const clipboardData = new DataTransfer();
        for (const name of names) clipboardData.items.add(new File([], name));
        document.dispatchEvent(Object.assign(new Event("paste"), { clipboardData }));
    }"""
    for names in (["image.png"], ["image.png", "image.png", "dog.png"]):
        page.evaluate(script, names)
    names = ["pasted-2.png", "pasted-3.png", "dog.png", "pasted-1.png"]
    assert page.locator(".name").all_text_contents() == names


def saved_names(downloaded, page):
    lines = downloaded(page.locator("#save").click).decode().splitlines()
    return [line.partition(",")[0] for line in lines[1:]]


def test_a_double_tap_removes_one_photo_and_can_be_undone(page, downloaded):
    page.set_input_files("#files", [upload(name, BALL) for name in "abc"])
    captions(page, 3)
    page.locator(".remove").first.dblclick()
    assert saved_names(downloaded, page) == ["b", "c"]
    page.locator(".undo").first.click()
    assert saved_names(downloaded, page) == ["a", "b", "c"]


def test_a_table_saved_during_a_batch_has_every_photo(page, downloaded):
    page.set_input_files("#files", upload("first", BALL))
    captions(page, 1)
    page.evaluate("() => { captioning = new Promise((resolve) => (window.carryOn = resolve)); }")
    page.set_input_files("#files", [upload(name, BALL) for name in "ab"])
    page.click("#save")
    assert page.inner_text("#save") == "Saving after 2 more…"
    assert len(downloaded(lambda: page.evaluate("carryOn()")).splitlines()) == 4


def test_captions_can_be_copied_removed_and_saved(page, downloaded):
    files = [('=1+1, "é".png', BALL), ("unwanted", BALL), ("broken", b""), ("last", BALL)]
    page.set_input_files("#files", [upload(*file) for file in files])
    captions(page, 4)
    page.locator(".remove").nth(1).click()
    assert downloaded(page.locator("#save").click).decode("utf-8-sig").splitlines() == [
        "image,caption,confidence",
        '"\'=1+1, ""é"".png",a red ball on coal,',
        "last,a red ball on coal,",
    ]
    page.locator(".copy").first.click()
    page.get_by_text("Copied").wait_for()
    page.evaluate("""document.addEventListener("paste", (event) => {
        window.pasted = event.clipboardData.getData("text");
    })""")
    page.keyboard.press("ControlOrMeta+v")
    assert page.evaluate("pasted") == "a red ball on coal"


def test_a_file_that_is_no_photo_gets_a_message_and_its_name_stays_text(page):
    name = "<img src=x onerror=alert(1)>" + "long" * 30
    wide = encoded(Image.new("1", (40_000, 1)), "PNG")
    files = [(name, b"words"), ("empty", b""), ("wide", wide), ("ball", BALL)]
    page.set_input_files("#files", [upload(*file) for file in files])
    words, empty, too_wide, ball = captions(page, 4)
    assert "not a photo" in words and words == empty and "too large" in too_wide
    assert ball == "a red ball on coal"
    assert page.locator(".name").first.text_content() == name
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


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


def test_overlapping_calls_finish_in_order_with_their_own_answers(page, site):
    support.draw_ball(support.COLOURS["red"], support.GROUNDS["coal"]).save(site / "ball.png")
    other = encoded(patches().convert("RGB"), "PNG")
    script = f"""async (text) => {{
        const captioner = await (await import("./captioner.js")).Captioner.load();
        const file = {TO_FILE}, bitmap = await createImageBitmap(file), finished = [];
        const image = (src) => Object.assign(new Image(), {{ loading: "lazy", src }});
        const ask = (photo, index) => captioner.caption(photo).then(
            ({{ text, score }}) => finished.push([index, text, score]),
            ({{ message }}) => finished.push([index, message, null]),
        );
        const calls = [];
        for (let round = 0; round < 4; round++) {{
            const canvas = new OffscreenCanvas(bitmap.width, bitmap.height);
            canvas.getContext("2d").drawImage(bitmap, 0, 0);
            for (const photo of [image(`ball.png?${{round}}`), file, canvas, image("no.png"), null])
                calls.push(ask(photo, calls.length));
            canvas.getContext("2d").fillRect(0, 0, 999, 999);
        }}
        await Promise.all(calls);
        const late = [ask(file, 20), ask(image("ball.png?late"), 21)];
        captioner.close();
        await Promise.all(late);
        return finished;
    }}"""
    order, texts, scores = zip(
        *page.evaluate(script, base64.b64encode(other).decode()), strict=True
    )
    assert order == tuple(range(22))
    assert texts[:20] == texts[:5] * 4 and scores[:20] == scores[:5] * 4
    assert texts[0] == "a red ball on coal" and scores[0] != scores[1] == scores[2]
    assert all("no picture" in text for text in texts[3:5])
    assert all("closed" in text for text in texts[20:])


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


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_xmp_turns_a_photo_unless_exif_says_which_way_is_up(page, format):
    image, maker = patches((91, 70)).convert("RGB"), Image.Exif()
    maker[0x010F] = "A maker"
    for xmp, tags in [
        ('<x tiff:Orientation="6"/>', b""),
        ("<tiff:Orientation>3</tiff:Orientation>", maker.tobytes()),
        ('<x tiff:Orientation="6"/>', exif(1)),
        ('<x tiff:Orientation="6"/>', exif(8)),
    ]:
        chunks = PngImagePlugin.PngInfo()
        chunks.add_itxt("XML:com.adobe.xmp", xmp)
        photo = encoded(image, format, xmp=xmp.encode(), pnginfo=chunks, exif=tags, lossless=True)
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


def test_confidence_spelling_and_keywords_of_a_model_that_has_them(new_page, server, downloaded):
    module = b"""
        import { describe, tokenBytes } from "./text.js";
        const metadata = { sentence_pieces: ["", " <b>Tom", "."] };
        const outputs = {
            tokens: [1, 2, 0, 1, 0, 0], scores: [-1, -2], keywords: [3, 1, 0],
            confidence: [0.734], sentence_tokens: [1, 2, 0, 1, 0, 0],
        };
        const lines = ["", " tom", "cat", " tabby cat"].map((token) => `${btoa(token)}\\n`);
        window.found = describe(outputs, tokenBytes(lines.join("")), metadata);
        const preview = await createImageBitmap(new ImageData(1, 1));
        export const Captioner = {
            downloadSize: () => 1, load: () => ({ caption: () => ({ ...found, preview }) }),
        };
    """
    server.faults["captioner.js"] = [lambda _: module]
    new_page.goto(server.url)
    new_page.set_input_files("#files", upload("ball", BALL))
    assert captions(new_page, 1) == ["<b>Tom."]
    assert new_page.inner_text(".confidence") == "Confidence 73%"
    assert new_page.inner_text(".keywords") == "tabby cat, tom"
    assert new_page.evaluate("[found.text, found.keywords]") == ["tomcat", ["tabby cat", "tom"]]
    table = downloaded(new_page.locator("#save").click).decode("utf-8-sig")
    assert table == 'image,caption,confidence,keywords\nball,<b>Tom.,0.7340,"tabby cat, tom"\n'


@pytest.fixture
def large_site(site, server):
    """Its address. Its page takes the tiny model for a large one."""
    folder = site.with_name("large")
    shutil.copytree(site, folder, dirs_exist_ok=True)
    script = (site / "page.js").read_text()
    (folder / "page.js").write_text(script.replace("UNASKED_BYTES = 20e6", "UNASKED_BYTES = 1"))
    return server.url.replace(site.name, folder.name)


def model_requests(server):
    return [name for name in server.requests if ".tflite" in name or ".wasm" in name]


def test_a_large_download_waits_for_a_real_photo(new_page, server, large_site):
    new_page.goto(large_site)
    new_page.get_by_text("a download of 10 MB").wait_for()
    new_page.set_input_files("#files", upload("notes.txt", b"words"))
    assert "not a photo" in captions(new_page, 1)[0]
    assert new_page.is_visible("#load") and not model_requests(server)
    new_page.set_input_files("#files", upload("ball", BALL))
    assert captions(new_page, 2)[0] == "a red ball on coal"


def test_a_second_visit_has_the_captions_and_needs_no_network(new_page, server, large_site):
    is_asking = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"
    new_page.goto(large_site)
    assert not new_page.evaluate(is_asking)
    new_page.set_input_files("#files", upload("ball", BALL))
    captions(new_page, 1)
    assert new_page.evaluate(is_asking) and new_page.evaluate(KEPT_FOR_OFFLINE)
    server.requests.clear()
    server.is_offline = True
    new_page.on("dialog", lambda dialog: dialog.accept())
    new_page.reload()
    new_page.get_by_text("The model is ready.").wait_for()
    new_page.set_input_files("#files", upload("again", BALL))
    assert captions(new_page, 2) == ["a red ball on coal"] * 2
    assert not model_requests(server)


def test_a_download_carries_on_after_a_break_and_on_the_next_try(new_page, server):
    server.ranges, server.faults[PART] = [], ["cut", "cut", 503, 503]
    new_page.goto(server.url)
    new_page.get_by_text("Try again", exact=True).click()
    new_page.get_by_text("The model is ready.").wait_for()
    assert server.ranges == [1000, 2000, 2000, 2000]
    assert server.requests.count("captioner.tflite.001") == 1


def test_passing_faults_and_windows_line_ends_go_unnoticed(new_page, server):
    server.faults[PART] = ["cut", 503]
    server.faults["tokens.txt"] = [lambda content: content.replace(b"\n", b"\r\n")]
    new_page.goto(server.url)
    new_page.set_input_files("#files", upload("ball", BALL))
    assert captions(new_page, 1) == ["a red ball on coal"]
    assert (server.requests.count(PART), server.requests.count("tokens.txt")) == (3, 1)


def test_a_lasting_fault_is_named_only_in_the_console_and_the_photo_waits(new_page, server):
    faults = [
        ("model.js", [503], "model.js", "your connection"),
        ("captioner.tflite.001", [404] * 3, "404 for captioner.tflite.001", "this site"),
        (PART, [lambda content: content[::-1]] * 3, f"{PART} arrived incomplete", "this site"),
        ("captioner.tflite.003", ["cut"] * 3, "tflite.003 broke off", "your connection"),
    ]
    server.faults["captioner.js"] = [503]
    server.faults.update((name, answers) for name, answers, *_ in faults)
    new_page.goto(server.url)
    new_page.get_by_text("Check your connection").wait_for()
    new_page.evaluate("() => { window.causes = []; console.error = (c) => causes.push(`${c}`); }")
    new_page.set_input_files("#files", upload("ball", BALL))  # This tries again too.
    for count, (name, _, cause, advice) in enumerate(faults, 1):
        new_page.wait_for_function("(count) => causes.length === count", arg=count)
        causes = new_page.evaluate("causes")
        status = new_page.inner_text("#status")
        assert cause in causes[-1] and advice in status and name not in status
        new_page.click("#load")
    assert captions(new_page, 1) == ["a red ball on coal"]


def test_a_stalled_download_ends_with_an_offer_to_try_again(new_page, server):
    server.faults[PART] = ["stall"]
    new_page.clock.install()
    new_page.goto(server.url)
    assert server.stalled.wait(60)
    new_page.get_by_text("Downloading the model (").wait_for()
    for _ in range(100):  # Progress that is still on its way starts the wait anew.
        new_page.clock.fast_forward("01:00")
        if new_page.is_visible("#load"):
            break
    assert "has stalled" in new_page.inner_text("#status")
    new_page.click("#load")
    new_page.get_by_text("The model is ready.").wait_for()


def test_opened_as_a_file_it_says_how_to_serve_it(new_page, site):
    new_page.goto((site / "index.html").as_uri())
    assert "python -m http.server" in new_page.inner_text("#status.problem")
