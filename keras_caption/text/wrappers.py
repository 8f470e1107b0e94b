"""One check of captions after reading: what other programs wrap them in is no part of them."""

from __future__ import annotations

import ast
import html
import json
import logging
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from keras_caption.errors import CaptionError

logger = logging.getLogger(__name__)

# What is not certain stops the command only in more texts than one, and than this share.
_STRAY_SHARE = 0.01
_LONGEST_LITERAL = 10**5
_LONGEST_PROMPT = 5000
# A text without any of these has no wrapper, but for a prompt in plain words.
_SIGNS = re.compile(r"[<&\\*#`\[{(:\n\x1b]|_x00|startseq|endseq|assistant|^[bs]os |^b['\"]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\ufeff\ud800-\udfff]")

_ESCAPE_CODE = re.compile(
    r"(?:\x1b|\\x1b|\\033|\\u001b)(?:\[[0-?]*[ -/]*[@-~]|\(B|\][^\x07\x1b]*(?:\x07|\x1b\\))"
)
_SPACE_ESCAPE = re.compile(r"_x00[01][\dA-Fa-f]_|(?:\\[nr])+(?![a-z])")
_LETTER_ESCAPES = re.compile(r"(?:\\u[\dA-Fa-f]{4})+")
_MARKER = re.compile(
    r"<\|(?:im_end|im_start|eot_id|end|(?:start|begin|end)_?of_?text|image\w*|vision_\w+)\|>"
    r"|</?s>|<(?:start|end|[bes]os|pad|image|end_of_(?:turn|utterance)|fake_token_around_image"
    r"|global-img|grounding|row_\d_col_\d|(?:more_)?(?:detailed_)?caption)>|\A\s*<think>(?s:.*?)</think>"
    r"|\[(?:cls|sep|[bes]os|start|end|pad)\]|\b(?:startseq|endseq)\b",
    re.IGNORECASE,
)
_BARE_MARKERS = re.compile(r"\A[bs]os (.*) eos\Z")
# A chat template opens with who speaks, and the answer follows the assistant's name.
_CHAT_START = re.compile(
    r"(?:^#* *|>\s*)(?:user|human|system|question|instruction)[:\n<]|\[INST\]|<\|user\|>"
    r"|(?-i:\bUSER:|\A(?:system|user) )",
    re.IGNORECASE | re.MULTILINE,
)
_ANSWER_START = re.compile(
    r"\b(?:assistant|answer|response):|(?:assistant|(?:^|>)model) *(?:\n|<\|end_header_id\|>)"
    r"|^assistant\Z|[.?] assistant |\[/INST\]|<\|assistant\|>",
    re.IGNORECASE | re.MULTILINE,
)
_INLINE_TAGS = "a|abbr|b|big|code|em|font|i|mark|small|span|strike|strong|sub|sup|u"
_TAGS = (
    f"{_INLINE_TAGS}|article|blockquote|body|center|d[dlt]|div|fig(?:caption|ure)|h[1-6r]|html|img"
    "|li|meta|[ou]l|p|pre|section|table|t[dhr]|script|style"
)
# A lone `<div>` may be what a picture shows. An end tag, an attribute or a break is HTML.
_HTML = re.compile(
    rf"</(?:{_TAGS})>|<(?:{_TAGS})\s+[\w-]+=|<br ?/?>|<!--|<!\[CDATA"
    r"|\A<(?:p|li)>|\[/(?:[biu]|url)\]",
    re.IGNORECASE,
)
_HTML_TAG = re.compile(
    rf"(</?(?:{_INLINE_TAGS})(?:\s[^<>]*)?>|\[/?(?:[biu]|url(?:=[^\[\]]*)?)\])|<!\[CDATA\[|\]\]>"
    r"|<!--[^<>]*-->|<(script|style)\b[^<]*</\2>|<[/!]?[a-z][^<>]*>",
    re.IGNORECASE | re.DOTALL,
)
_ENTITY = re.compile(r"&(?:amp;)*(?:[A-Za-z]\w{1,10}|#\d{1,7}|#x[\dA-Fa-f]{1,6});")
_MARKDOWN = re.compile(
    r"(?<![\w*])\*\*(?=[^\s*])([^*\n]+)\*\*|!?\[([^\[\]\n]+)\]\((?:https?:|[./])[^()\s]*\)"
    r"|^#{2,6} +|^# (?=.*\n)|```\w*",
    re.MULTILINE,
)
_LIGHT_MARKDOWN = re.compile(
    r"(?<![\w*])\*(?=[^\s*])([^*\n]+)\*(?![\w*])|`([^`\n]+)`|^ *[-*•] +", re.MULTILINE
)
_STRING = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_STRINGS = re.compile(rf"\[\s*(?:(?:{_STRING.pattern})[\s,]*+)*+\]")
_STRUCTURE = re.compile(r"""(?:[\[({]\s*)+["']|b["']""")
_TEXT_KEY = re.compile(r"caption|text|description|answer|response|content|output", re.IGNORECASE)
# Other programs' tags: the codes of boxes and masks, any that closes, and a wiki's.
_BOX_CODE = re.compile(r"<(?:loc|seg|patch_index|bin|[xy])_?\d+>|</(?:box|quad)>|<\|box_end\|>")
_FOREIGN_TAG = re.compile(rf"{_BOX_CODE.pattern}|</\w+>|<\|/?\w+\|>|\[\[\w|\{{\{{\w+\|")
_ANY_TAG = re.compile(
    r"<(box|quad)>[^<>]*</\1>|<\|?/?\w[^<>]*>|\[\[(?:[^\[\]|]*\|)?|\]\]|\{\{\w+\|(?:1=)?|\}\}"
)
# A client library's response, as Python prints it.
_OBJECT = re.compile(r"\[?[A-Z]\w*\(\w+=")
_SENTENCE_END = r"(?:[.?!:](?=\s)|[。？：\n])\s*+(?=\S)"
_FIRST_SENTENCE = re.compile(rf".{{4,500}}?{_SENTENCE_END}", re.DOTALL)
_ALL_SENTENCES = re.compile(rf".*{_SENTENCE_END}", re.DOTALL)
_REQUEST = re.compile(
    r"[?？]|(?:^|[.!:] )(?:please|describe|write|generate|provide|give|explain|tell|caption)\b",
    re.IGNORECASE | re.MULTILINE,
)


def unwrapped(
    groups: Sequence[Sequence[str]],
    role: str,
    choice: str | None = None,
    references: Sequence[Sequence[str]] | None = None,
) -> list[list[str]]:
    """Each photo's texts on one line and without their wrappers.

    What is certainly a wrapper is removed, and what may be one stops the command. A stray text
    only gets a warning.

    Args:
        role: What a message calls the texts.
        choice: "keep" leaves every wrapper in, and "remove" also takes the uncertain ones.
        references: What the texts are scored against, if they are.
    """
    if choice not in (None, "keep", "remove"):
        raise CaptionError(f"--wrappers must be keep or remove; got {choice!r}.")
    texts = [text for group in groups for text in group]
    if choice != "keep":
        suspects = [index for index, text in enumerate(texts) if _SIGNS.search(text)]
        for kind, remove, certainty in _WRAPPERS:
            changes = {i: new for i in suspects if (new := remove(texts[i])) != texts[i]}
            texts = _decided(texts, changes, kind, role, "always" if choice else certainty)
        prompts = _without_prompts(texts, references, choice == "remove")
        texts = _decided(texts, prompts, "a prompt", role, "always" if choice else "uncertain")
    lines = map(one_line, texts)
    return [[next(lines) for _ in group] for group in groups]


def one_line(text: str) -> str:
    """With single spaces, no control characters, and accents composed, which macOS does not do."""
    printable = text if text.isprintable() else _UNPRINTABLE.sub("", text)
    return unicodedata.normalize("NFC", " ".join(printable.split()))


def parse_literal(text: str) -> Any:
    """The list, object or bytes that JSON, Python or NumPy wrote as this text, or None."""
    text = text.strip().removeprefix("```json").strip("`\n")
    if not (_STRUCTURE.match(text) or text == "[]") or len(text) > _LONGEST_LITERAL:
        return None
    if _STRINGS.fullmatch(text):  # NumPy leaves out the commas.
        text = f"[{','.join(_STRING.findall(text))}]"
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            pass
    return None


def _decided(
    texts: list[str], changes: dict[int, str], kind: str, role: str, certainty: str
) -> list[str]:
    if not changes:
        return texts
    index, new = next(iter(changes.items()))
    share = f"{len(changes):,} of the {len(texts):,} {role}"
    strays = max(1, _STRAY_SHARE * len(texts)) if certainty == "uncertain" else 1
    is_stray = len(changes) < len(texts) and len(changes) <= strays
    if certainty == "always" or (certainty == "certain" and not is_stray):
        advice = "--wrappers keep leaves the texts as they are."
        logger.warning("Removed %s from %s, such as %.120r. %s", kind, share, texts[index], advice)
        return [changes.get(number, text) for number, text in enumerate(texts)]
    found = f"{share} seem to hold {kind}"
    if is_stray:
        logger.warning("%s, such as %.120r. --wrappers remove takes it out.", found, texts[index])
        return texts
    raise CaptionError(
        f"{found}, whose words would count as the caption's. Choose one:"
        f"\n  --wrappers remove  # such as {one_line(new) or '(left out)'!r:.100}"
        f"\n  --wrappers keep  # such as {one_line(texts[index])!r:.160}"
    )


def _without_escapes(text: str) -> str:
    text = _SPACE_ESCAPE.sub("\n", text)
    return _LETTER_ESCAPES.sub(lambda codes: json.loads(f'"{codes[0]}"'), text)


def _entries(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every text in a structure, with the key under which it lies."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _entries(inner, str(name))
    elif isinstance(value, list | tuple | set):
        for inner in value:
            yield from _entries(inner, key)
    elif isinstance(value, str | bytes):
        yield key, value if isinstance(value, str) else value.decode(errors="replace")


def _only_text(text: str) -> str:
    """The text in a structure such as `{'<CAPTION>': 'a dog'}`, if it has no other."""
    match list(_entries(parse_literal(text))):
        case [(key, inner)] if not key or _TEXT_KEY.search(key):
            return inner
    return text


def _all_texts(text: str) -> str:
    if _OBJECT.match(text):
        pairs = re.findall(rf"(\w+)=({_STRING.pattern})", text)
        text = f"[{','.join(f'{{{key!r}: {inner}}}' for key, inner in pairs)}]"
    if (value := parse_literal(text)) is None:
        # A model's structure may have been cut off.
        is_cut_off = _STRUCTURE.match(text) and text[0] in "[{"
        return re.sub(r"""["'][^"']*["']\s*:|[\[\]{}"]""", " ", text) if is_cut_off else text
    entries = list(_entries(value))
    named = [inner for key, inner in entries if _TEXT_KEY.search(key)]
    return " ".join(named or [inner for _, inner in entries])


def _answer(text: str) -> str:
    start = _CHAT_START.search(text)
    marks = list(_ANSWER_START.finditer(text, start.start())) if start else []
    if marks:
        return text[marks[-1].end() :]
    return re.sub(r"\A\s*assistant(?::|\n)", "", text, flags=re.IGNORECASE)


def _without_markers(text: str) -> str:
    bare = _MARKER.sub(" ", _BARE_MARKERS.sub(r"\1", text))
    return bare if bare == text else bare.strip()


def _without_html(text: str) -> str:
    # Shops' exports are often escaped twice.
    text = _ENTITY.sub(lambda entity: html.unescape(html.unescape(entity[0])), text)
    return _HTML_TAG.sub(lambda tag: "" if tag[1] else " ", text) if _HTML.search(text) else text


def _without_markdown(text: str) -> str:
    if not _MARKDOWN.search(text):
        return text
    return _LIGHT_MARKDOWN.sub(r"\1\2", _MARKDOWN.sub(r"\1\2", text)).strip()


def _without_tags(text: str) -> str:
    """The labels of boxes are no caption, but a sentence with boxes in it is."""
    if not _FOREIGN_TAG.search(text):
        return text
    rest = _ANY_TAG.sub(" ", text)
    is_labels = _BOX_CODE.search(text) and all(len(p.split()) < 3 for p in re.split("[<>]", text))
    return "" if is_labels else rest


def _without_prompts(
    texts: list[str], references: Sequence[Sequence[str]] | None, is_wanted: bool
) -> dict[int, str]:
    """Texts less the sentences or words with which several begin, if those ask for something.

    In results, any sentence counts with which most of them begin, and no reference.
    """

    def is_foreign(opening: str) -> bool:
        start = one_line(opening).casefold()
        others = (one_line(text).casefold() for group in references or () for text in group)
        return bool(references) and not any(text.startswith(start) for text in others)

    by_sentence: dict[str, list[int]] = defaultdict(list)
    for index, text in enumerate(texts):
        if match := _FIRST_SENTENCE.match(text):
            by_sentence[match[0]].append(index)
    changes: dict[int, str] = {}
    for first, indices in by_sentence.items():
        if len(distinct := {texts[index] for index in indices}) >= max(
            2, _STRAY_SHARE * len(texts)
        ):
            shared = _ALL_SENTENCES.match(os.path.commonprefix([*distinct])[:_LONGEST_PROMPT] + "x")
            opening = max(first, shared[0] if shared else "", key=len)
            is_common = 2 * len(indices) >= len(texts) and " " in opening.strip()
            if _REQUEST.search(opening) or (is_common and is_foreign(opening)):
                changes |= {index: texts[index][len(opening) :] for index in indices}
    opening = os.path.commonprefix(texts).rpartition(" ")[0] if len(set(texts)) > 1 else ""
    if changes or not opening:
        return changes
    # Without a sentence's end, an echo cannot be told from a model that always begins alike.
    may_be_echo = opening.count(" ") > 1 and is_foreign(opening)
    if _REQUEST.search(opening) or (may_be_echo and is_wanted):
        return {index: text[len(opening) :] for index, text in enumerate(texts)}
    if may_be_echo:
        advice = "If that is the prompt, --wrappers remove takes it out."
        logger.warning("All results begin with %.120r, and no reference does. %s", opening, advice)
    return {}


# In the order in which they are taken off, each with how sure it is. One caption alone may
# quote a tag or a chat that the photo shows, so only codes are always removed.
_WRAPPERS: list[tuple[str, Callable[[str], str], str]] = [
    ("escape codes", lambda text: _ESCAPE_CODE.sub("", text), "always"),
    ("a serialised structure", _only_text, "always"),
    ("a serialised structure", _all_texts, "uncertain"),
    ("escapes", _without_escapes, "always"),
    ("an echoed prompt", _answer, "certain"),
    ("markers", _without_markers, "certain"),
    ("HTML", _without_html, "certain"),
    ("Markdown", _without_markdown, "certain"),
    ("tags or box codes", _without_tags, "uncertain"),
]
