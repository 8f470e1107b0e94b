"""One check of captions after reading: what other programs wrap them in is no part of them."""

from __future__ import annotations

import ast
import html
import json
import logging
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from keras_caption.errors import CaptionError

logger = logging.getLogger(__name__)

# What is not certain stops the command only in more texts than one, and than this share.
_STRAY_SHARE = 0.01
_LONGEST_LITERAL = 10**5
# A text without any of these has no wrapper, but for a prompt in plain words.
_SIGNS = re.compile(r"[<&\\*#`\[{(:\n\x1b]|_x00|startseq|endseq|^[bs]os |^b['\"]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\ufeff\ud800-\udfff]")

_ESCAPE_CODE = re.compile(
    r"(?:\x1b|\\x1b|\\033|\\u001b)(?:\[[0-?]*[ -/]*[@-~]|\(B|\][^\x07\x1b]*(?:\x07|\x1b\\))"
)
_SPACE_ESCAPE = re.compile(r"_x00[01][\dA-Fa-f]_|(?<=[.!?>,])(?:\\[nr])+|(?:\\[nr])+(?![a-z])")
_LETTER_ESCAPES = re.compile(r"(?:\\u[\dA-Fa-f]{4})+")
_MARKER = re.compile(
    r"<\|(?:im_end|im_start|eot_id|end|(?:start|begin|end)_?of_?text|image\w*|vision_\w+)\|>"
    r"|</?s>|<(?:start|end|[bes]os|pad|image|end_of_(?:turn|utterance)|fake_token_around_image"
    r"|global-img|row_\d_col_\d|(?:more_)?(?:detailed_)?caption)>|<think>(?s:.*?)</think>"
    r"|\[(?:cls|sep|[bes]os|start|end|pad)\]|\b(?:startseq|endseq)\b",
    re.IGNORECASE,
)
_BARE_MARKERS = re.compile(r"\A[bs]os (.*) eos\Z")
# A chat template opens with who speaks, and the answer follows the assistant's name.
_CHAT_START = re.compile(
    r"(?:^|>)\s*(?:user|human|system|question)(?::|\n|<)|\bUSER:|\[INST\]|<\|user\|>",
    re.IGNORECASE | re.MULTILINE,
)
_ANSWER_START = re.compile(
    r"\b(?:assistant|answer):|(?:^|>)(?:assistant|model) *(?:\n|\Z|<\|end_header_id\|>)"
    r"|\[/INST\]|<\|assistant\|>",
    re.IGNORECASE | re.MULTILINE,
)
_INLINE_TAGS = "a|abbr|b|big|code|em|font|i|mark|small|span|strike|strong|sub|sup|u"
_BLOCK_TAGS = (
    "article|blockquote|body|br|center|d[dlt]|div|figcaption|figure|h[1-6r]|html|img|li|[ou]l|p|pre"
    "|section|table|tbody|thead|t[dhr]|o:p"
)
# A lone `<div>` may be what a picture shows. An end tag, an attribute or a break is HTML.
_HTML = re.compile(
    rf"</(?:{_INLINE_TAGS}|{_BLOCK_TAGS}|script|style)>|<br ?/?>|<!--"
    rf"|<(?:{_INLINE_TAGS}|{_BLOCK_TAGS})\s+[\w-]+=|\A<(?:p|li)>",
    re.IGNORECASE,
)
_HTML_TAG = re.compile(
    rf"(</?(?:{_INLINE_TAGS})(?:\s[^<>]*)?>)|</?(?:{_BLOCK_TAGS})(?:[\s/][^<>]*)?>"
    r"|<!--.{0,5000}?-->|<(script|style)\b.{0,5000}?</\2>",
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
# Another program's tags: those that close, and the numbered codes of boxes and masks.
_FOREIGN_TAG = re.compile(r"</\w+>|<\|/?\w+\|>|<(?:loc|seg|patch_index|bin|[xy])_?\d+>")
_ANY_TAG = re.compile(r"<\|?/?\w[^<>]*>")
_OPENING = re.compile(r"(.{4,500}?(?:[.?!:](?=\s)|[。？：\n]))\s*(?=\S)", re.DOTALL)
_REQUEST = re.compile(
    r"[?？]|\b(?:describe|write|generate|provide|explain|please)\b|^caption\b", re.IGNORECASE
)


def unwrapped(
    groups: Sequence[Sequence[str]],
    role: str,
    choice: str | None = None,
    references: Sequence[Sequence[str]] | None = None,
) -> list[list[str]]:
    """Each photo's texts on one line and without their wrappers.

    What is certainly a wrapper is removed. What may be one stops the command, unless it is a stray.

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
        for kind, remove in _CERTAIN.items():
            if changes := _changes(texts, suspects, remove):
                example = texts[next(iter(changes))]
                logger.warning(
                    "Removed %s from %d of the %s, such as %.120r. To keep the %s as they are, add "
                    "--wrappers keep.",
                    *(kind, len(changes), role, example, role),
                )
                texts = [changes.get(index, text) for index, text in enumerate(texts)]
        for kind, remove in _UNCERTAIN.items():
            texts = _decided(texts, _changes(texts, suspects, remove), kind, role, choice)
        texts = _decided(texts, _without_prompts(texts, references), "a prompt", role, choice)
    lines = map(one_line, texts)
    return [[next(lines) for _ in group] for group in groups]


def one_line(text: str) -> str:
    """With single spaces and no control characters."""
    return " ".join((text if text.isprintable() else _UNPRINTABLE.sub("", text)).split())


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


def _changes(texts: list[str], among: list[int], remove: Callable[[str], str]) -> dict[int, str]:
    return {index: new for index in among if (new := remove(texts[index])) != texts[index]}


def _decided(
    texts: list[str], changes: dict[int, str], kind: str, role: str, choice: str | None
) -> list[str]:
    if not changes or choice == "remove":
        return [changes.get(index, text) for index, text in enumerate(texts)]
    index, new = next(iter(changes.items()))
    found = f"{len(changes):,} of the {len(texts):,} {role} seem to hold {kind}"
    if len(changes) < len(texts) and len(changes) <= max(1, _STRAY_SHARE * len(texts)):
        logger.warning("%s, such as %.120r. --wrappers remove takes it out.", found, texts[index])
        return texts
    raise CaptionError(
        f"{found}, whose words would count as the caption's. Choose one:"
        f"\n  --wrappers remove  # such as {one_line(new)!r:.100}"
        f"\n  --wrappers keep  # such as {one_line(texts[index])!r:.160}"
    )


def _without_escapes(text: str) -> str:
    text = _SPACE_ESCAPE.sub("\n", _ESCAPE_CODE.sub("", text))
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
    return _MARKER.sub(" ", _BARE_MARKERS.sub(r"\1", text))


def _without_html(text: str) -> str:
    # Shops' exports are often escaped twice.
    text = _ENTITY.sub(lambda entity: html.unescape(html.unescape(entity[0])), text)
    return _HTML_TAG.sub(lambda tag: "" if tag[1] else " ", text) if _HTML.search(text) else text


def _without_markdown(text: str) -> str:
    if not _MARKDOWN.search(text):
        return text
    return _LIGHT_MARKDOWN.sub(r"\1\2", _MARKDOWN.sub(r"\1\2", text)).strip()


def _without_tags(text: str) -> str:
    return _ANY_TAG.sub(" ", text) if _FOREIGN_TAG.search(text) else text


def _without_prompts(
    texts: list[str], references: Sequence[Sequence[str]] | None
) -> dict[int, str]:
    """Texts less a first sentence that several share, if it asks for something.

    In results, any first sentence counts that most of them have, and no reference.
    """
    openings = {i: match for i, text in enumerate(texts) if (match := _OPENING.match(text))}
    counts = Counter(match[1] for match in openings.values())
    least = max(2, _STRAY_SHARE * len(texts))
    prompts = {each for each, count in counts.items() if count >= least and _REQUEST.search(each)}
    for opening, count in counts.most_common(1) if references else ():
        starts = (one_line(text).casefold() for group in references or () for text in group)
        is_foreign = not any(text.startswith(one_line(opening).casefold()) for text in starts)
        if is_foreign and count >= max(2, len(texts) / 2) and " " in opening:
            prompts.add(opening)
    return {i: texts[i][match.end() :] for i, match in openings.items() if match[1] in prompts}


# In the order in which they are taken off.
_CERTAIN = {
    "a serialised structure": _only_text,
    "escape codes": _without_escapes,
    "an echoed prompt": _answer,
    "markers": _without_markers,
    "HTML": _without_html,
    "Markdown": _without_markdown,
}
_UNCERTAIN = {"a serialised structure": _all_texts, "tags or box codes": _without_tags}
