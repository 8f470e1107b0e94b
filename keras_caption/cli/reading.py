"""The options that answer what caption files leave open."""

from __future__ import annotations

import argparse

SOURCE_OPTIONS = (
    *("images", "files", "encoding", "image_column", "caption_column"),
    *("language", "task", "text_files", "wrappers"),
)


def add_source(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading annotations, where they leave it open")
    group.add_argument("--images", metavar="DIR", help="the folder of the photos")
    group.add_argument("--image-column", metavar="NAME", help="a table's column of file names")
    group.add_argument("--caption-column", metavar="NAME", help="a table's column of captions")
    group.add_argument(
        "--text-files",
        choices=("lines", "whole"),
        help="whether a photo's text file has a caption on each line, or is one caption",
    )
    add_choices(parser)


def add_choices(parser: argparse.ArgumentParser) -> None:
    """The options that `score` takes too."""
    add = parser.add_argument_group("choosing what is read").add_argument
    add("--files", metavar="NAMES", help="a folder's caption files: names or patterns, with commas")
    add("--language", metavar="CODE", help="of rows in several, the one to keep; or all")
    add(
        "--task",
        metavar="TEXT",
        help="of rows of several tasks or prompts, the one to keep; or all",
    )
    add(
        "--wrappers",
        choices=("keep", "remove"),
        help="what to do with markup, serialised structures and prompts in the captions",
    )
    add("--encoding", metavar="NAME", help="the text encoding, such as cp1252")
