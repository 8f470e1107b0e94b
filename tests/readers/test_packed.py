"""Parquet, WebDataset and gzip."""

import gzip
import io
import json
import tarfile
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import keras_caption as kc
from keras_caption.errors import CaptionError
from keras_caption.readers.examples import read_scenes, read_source
from keras_caption.readers.schema import Options
from tests.data.sources import captions_of, photo_bytes, write_files
from tests.readers.layouts import by_split, pairs, table
from tests.readers.test_layouts import made_up_photos


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path_factory.mktemp("cache")))


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=2)


def write_tar(path, members):
    with tarfile.open(path, "w:gz" if path.suffix.endswith("gz") else "w") as archive:
        for name, content in members:
            data = content if isinstance(content, bytes) else content.encode()
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def content(photo):
    return photo_bytes(photo.path)


def held(photo, path=None):
    return {"bytes": content(photo), "path": path}


PARQUET_ROWS = {
    "hub": lambda ps: [{"image": held(p), "text": p.captions, "v": [0.5, 1.5]} for p in ps],
    "row for each caption": lambda ps: [{"image": held(p), "text": c} for p, c in pairs(ps)],
    "one name for all": lambda ps: [{"img": held(p, "x.jpg"), "caption": p.captions} for p in ps],
    "list as text": lambda ps: [{"image": held(p), "text": str(p.captions)} for p in ps],
    "bare bytes": lambda ps: [{"hash": b"\1", "jpg": content(p), "txt": p.captions} for p in ps],
    "with a mask": lambda ps: [
        {"mask": photo_bytes(), "image": held(p), "text": p.captions} for p in ps
    ],
    "chat": lambda ps: [
        {"images": [held(p)], "texts": [{"user": "Describe it.", "assistant": c}]}
        for p, c in pairs(ps)
    ],
    "beside": lambda ps: [{"file_name": p.path, "text": p.captions} for p in ps],
    "beside, by path": lambda ps: [
        {"image": held(p, p.path) | ({"bytes": None} if n else {}), "text": p.captions}
        for n, p in enumerate(ps)
    ],
}
TAR_MEMBERS = {
    "a.tar": lambda p: [(p.name, content(p)), (f"{p.stem}.txt", "\n".join(p.captions))],
    "b.tar.gz": lambda p: [
        (f"./d/{p.stem}.json", json.dumps({"url": f"http://x/{p.name}", "caption": p.captions})),
        (f"./d/._{p.name}", b"resource fork"),
        (f"./d/{p.name}", content(p)),
    ],
    "d.tar": lambda p: [("0.rgb.jpg", content(p)), ("0.caption.text", "\n".join(p.captions))],
    "c.tgz": lambda p: [
        (f"v1.{p.name}", content(p)),
        (f"v1.{p.stem}.en.txt", "\n".join(p.captions)),
        (f"v1.{p.stem}.json", json.dumps({"caption": p.captions})),
        (f"v1.{p.stem}.npy", b"\0"),
    ],
}


def bytes_of(example):
    if example.packed:
        return example.packed.read()
    with open(example.path, "rb") as file:  # noqa: PTH123
        return file.read()


@pytest.mark.parametrize("layout", [*PARQUET_ROWS, *TAR_MEMBERS])
def test_every_layout_gives_the_same_photos_captions_and_splits(tmp_path, caplog, layout):
    for seed in range(2):
        folder, photos = tmp_path / str(seed), made_up_photos(f"{layout}{seed}")
        folder.mkdir()
        write_files(folder, *(photo.path for photo in photos if "beside" in layout))
        for split, group in by_split(photos):
            if layout in TAR_MEMBERS:
                members = [member for photo in group for member in TAR_MEMBERS[layout](photo)]
                write_tar(folder / f"my-{split}-000{layout}", members)
            else:
                write_parquet(folder / f"data/{split}-00000.parquet", PARQUET_ROWS[layout](group))
        examples, skipped = read_source(folder, Options())
        found = {bytes_of(each): (each.split, list(each.captions)) for each in examples}
        assert found == {content(photo): (photo.split, photo.captions) for photo in photos}
        assert len({each.name for each in examples}) == len(photos) and not skipped
    assert not [record for record in caplog.records if "Photos not used" not in record.message]


def test_shards_share_photos_and_names(tmp_path):
    for number, (photo, caption) in enumerate([("a", "A dog"), ("a", "A pup"), ("b", "A cat")]):
        write_tar(tmp_path / f"{number}.tar", [("0.jpg", photo_bytes(photo)), ("0.txt", caption)])
    found = captions_of(read_source(tmp_path, Options())[0])
    assert sorted(found.values()) == [["A cat"], ["A dog", "A pup"]]


def test_what_img2dataset_writes_is_read_once(tmp_path, caplog):
    members = [("0.jpg", photo_bytes()), ("0.txt", "A dog"), ("0.json", '{"caption": "A dog"}')]
    write_tar(tmp_path / "00000.tar", members)
    rows = [{"url": f"http://x/{c[2:]}.jpg", "caption": c} for c in ("A dog", "A failure")]
    write_parquet(tmp_path / "00000.parquet", rows)
    write_files(tmp_path, texts={"00000_stats.json": '{"count": 2}'})
    for is_unpacked in (False, True):
        (example,), skipped = read_source(tmp_path, Options())
        assert example.captions == ("A dog",) and bool(example.packed) != is_unpacked
        assert not skipped and not caplog.records
        write_files(tmp_path, "0.jpg", texts={"0.txt": "A dog"})


def test_what_lacks_a_partner_or_is_broken_costs_only_itself(tmp_path):
    members = [(f"{name}.jpg", photo_bytes(name)) for name in "abc"]
    write_tar(tmp_path / "a.tar", [*members, ("a.txt", "A dog"), ("c.json", "{"), ("d.txt", "A")])
    examples, skipped = read_source(tmp_path, Options())
    assert captions_of(examples) == {"a.jpg": ["A dog"]}
    assert [item.source[:8] for item in skipped] == ["c.json", "a.tar, d", "b.jpg (a", "c.jpg (a"]


def test_two_columns_of_photos_are_asked_about(tmp_path):
    row = {"before": photo_bytes("a"), "after": photo_bytes("b"), "text": "A dog"}
    write_parquet(tmp_path / "a.parquet", [row])
    with pytest.raises(CaptionError, match="before\n  --image-column after"):
        read_source(tmp_path, Options())
    (example,), _ = read_source(tmp_path, Options(image_column="after"))
    assert bytes_of(example) == row["after"]


def test_parquet_serves_as_references_and_as_text(tmp_path):
    row = {"image": photo_bytes(), "image_id": 7, "caption": ["a dog runs on grass", "a pup"]}
    write_parquet(path := tmp_path / "a.parquet", [row])
    assert read_scenes(path, Options()) == [tuple(row["caption"])]
    (example,), _ = read_source(path, Options())
    for image in (example.image_id, example.name):
        write_files(tmp_path, texts={"r.json": json.dumps({image: row["caption"][0]})})
        assert kc.score(tmp_path / "r.json", path, meteor=False)["bleu_4"] == pytest.approx(1)


@pytest.mark.parametrize("name", ["a.parquet", "a.tar", "a.tar.gz", "a.csv.gz"])
def test_a_file_that_is_cut_off_anywhere_is_named(tmp_path, name):
    path, members = tmp_path / name, [("a.jpg", photo_bytes()), ("a.txt", "A dog")] * 2
    if "tar" in name:
        write_tar(path, members)
    elif "csv" in name:
        path.write_bytes(gzip.compress(b"image,caption\na.jpg,A dog\n"))
    else:
        write_parquet(path, [{"image": photo_bytes(), "text": "A dog"}])
    whole = path.read_bytes().rstrip(b"\0")
    for size in {20, 512, 1536, 2560, len(whole) // 2}:
        path.write_bytes(whole[: min(size, len(whole) - 40)] if len(whole) > 60 else whole[:20])
        with pytest.raises(CaptionError, match=f"{name} is cut off or damaged"):
            read_source(tmp_path, Options())


def test_an_archive_of_a_folder_is_to_be_unpacked(tmp_path):
    write_tar(tmp_path / "a.tar", [("a.jpg", photo_bytes()), ("all.csv", "a.jpg,A dog")])
    with pytest.raises(CaptionError, match="tar -xf"):
        read_source(tmp_path / "a.tar", Options())


@pytest.mark.parametrize(
    "files",
    [
        {"val.csv.gz": table(("image", "caption"), ("a.jpg", "A dog"))},
        {"val.jsonl.gz": '{"image": "a.jpg", "caption": "A dog"}'},
        {"val.txt": "a.jpg", "val.en.gz": "A dog"},
    ],
    ids=list,
)
def test_gzipped_files_are_read(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_bytes(
            gzip.compress(text.encode()) if "gz" in name else text.encode()
        )
    (example,), _ = read_source(write_files(tmp_path, "a.jpg"), Options())
    assert (example.split, example.captions) == ("val", ("A dog",))


def test_the_limit_holds_for_what_a_gzip_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_caption.readers.text.MAX_ANNOTATION_BYTES", 10**6)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(bytes(10**6 + 1)))
    with pytest.raises(CaptionError, match="more than 1 MB"):
        read_source(tmp_path, Options())


@pytest.mark.parametrize("name", ["a.parquet", "a.tar", "a.tgz"])
def test_photos_are_not_held_in_memory(tmp_path, name):
    photos = [photo_bytes(str(number)) + bytes(10**5) for number in range(200)]
    if name == "a.parquet":
        write_parquet(tmp_path / name, [{"image": photo, "text": "A dog"} for photo in photos])
    else:
        files = [
            (f"{n}.{end}", c) for n, p in enumerate(photos) for end, c in [("jpg", p), ("txt", "A")]
        ]
        write_tar(tmp_path / name, files)
    read_source(tmp_path, Options())  # Imports are not to be counted.
    tracemalloc.start()
    try:
        examples, _ = read_source(tmp_path, Options())
        assert tracemalloc.get_traced_memory()[1] < sum(map(len, photos)) / 2
    finally:
        tracemalloc.stop()
    assert list(map(bytes_of, examples)) == photos


@pytest.mark.parametrize(
    "captions",
    [
        pa.array([[("en", "A dog"), ("de", "Ein Hund")]], pa.map_(pa.string(), pa.string())),
        pa.array([{"lang": ["en", "de"], "text": ["A dog", "Ein Hund"]}]),
    ],
    ids=["map", "lists"],
)
def test_languages_in_one_cell_are_asked_about(tmp_path, captions):
    pq.write_table(
        pa.table({"image": [photo_bytes()], "caption": captions}), tmp_path / "a.parquet"
    )
    with pytest.raises(CaptionError, match="caption.en.*\n.*caption.de"):
        read_source(tmp_path, Options())
    assert read_source(tmp_path, Options(language="de"))[0][0].captions == ("Ein Hund",)
