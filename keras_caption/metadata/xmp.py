"""Reading and setting properties of XMP, which leaves everything else in it as it is."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lxml import etree

TOOLKIT = "keras-caption"

_NAMESPACES = {
    "darktable": "http://darktable.sf.net/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "kc": "urn:keras-caption:xmp/",  # Exiv2 would add the slash.
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "mediapro": "http://ns.iview-multimedia.com/mediapro/1.0/",
    "MicrosoftPhoto": "http://ns.microsoft.com/photo/1.0/",
    "MSPhoto": "http://ns.microsoft.com/photo/1.0",  # as ExifTool spells it
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
}
# The lists in which photo managers keep keywords, with what parts a keyword from its parent.
# digiKam reads only the first that is not empty, and immich likewise. The last has no parents.
KEYWORD_LISTS = {
    "digiKam:TagsList": "/",
    "MicrosoftPhoto:LastKeywordXMP": "/",
    "MSPhoto:LastKeywordXMP": "/",
    "lr:hierarchicalSubject": "|",
    "mediapro:CatalogSets": "|",
    "dc:subject": "\0",
}
# The properties that are lists. An `Alt` holds one text in several languages.
_CONTAINERS = {
    **dict.fromkeys(("dc:description", "dc:rights", "dc:title", "tiff:ImageDescription"), "Alt"),
    **dict.fromkeys(("exif:UserComment", "Iptc4xmpCore:AltTextAccessibility"), "Alt"),
    **dict.fromkeys((*KEYWORD_LISTS, "kc:keywords", "kc:lists"), "Bag"),
    **dict.fromkeys(("dc:creator", "digiKam:TagsList"), "Seq"),
}
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"

_EMPTY = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="{TOOLKIT}">
 <rdf:RDF xmlns:rdf="{_RDF[1:-1]}"/>
</x:xmpmeta>""".encode()


class NotXmp(ValueError):
    """Holds what is wrong with it."""


class Xmp:
    """The content of a sidecar, or the packet inside a photo. No content starts a new one.

    Properties are named with their usual prefix, as in `dc:title`.
    """

    def __init__(self, content: bytes = b""):
        self.is_new = not content.strip()
        self.is_changed = False
        parser = etree.XMLParser(resolve_entities=False, strip_cdata=False)
        try:
            self._root = etree.fromstring(
                _EMPTY if self.is_new else content.strip(b" \r\n"), parser
            )
        except etree.XMLSyntaxError as error:
            raise NotXmp(error.msg) from None
        rdf = next(self._root.iter(f"{_RDF}RDF"), None)
        if rdf is None:
            raise NotXmp("it has no rdf:RDF element")
        self._rdf = rdf
        # Most properties that are asked for are absent.
        self._tags = {
            tag for each in self._subjects() for tag in (*each.attrib, *(e.tag for e in each))
        }

    @property
    def toolkit(self) -> str:
        """The program that saved it last."""
        return self._root.get("{adobe:ns:meta/}xmptk", "")

    def values(self, name: str) -> list[str]:
        """The items of a list, with the default language first, or the one value."""
        tag, texts = _tag(name), []
        for subject in self._subjects() if tag in self._tags else ():
            texts += [subject.get(tag)] if tag in subject.attrib else []
            for found in subject.findall(tag):
                items = sorted(found.iter(f"{_RDF}li"), key=_is_translation) or [found]
                texts += ("".join(item.itertext()) for item in items)
        return [text.strip() for text in texts]

    def value(self, name: str) -> str:
        return next(iter(self.values(name)), "")

    def keyword_paths(self, name: str) -> list[list[str]]:
        """The items of one of the `KEYWORD_LISTS`, each split into its parents and itself."""
        items = list(filter(None, self.values(name)))
        flat = self.values("dc:subject") if items and name != "dc:subject" else items
        return [[item] if item in flat else item.split(KEYWORD_LISTS[name]) for item in items]

    def keywords(self) -> list[str]:
        """From all of its lists, without the tags that darktable keeps for itself."""
        paths = [path for name in reversed(KEYWORD_LISTS) for path in self.keyword_paths(name)]
        internal = {part for path in paths if path[0] == "darktable" for part in path}
        return list(dict.fromkeys(path[-1] for path in paths if path[-1] not in {"", *internal}))

    def set(self, name: str, values: Sequence[str]) -> None:
        """Replaces a property, or removes it if there are no values. Translations stay."""
        tag, kind, held = _tag(name), _CONTAINERS.get(name), self.values(name)
        if (held[:1] if kind == "Alt" else held) == list(values):
            return
        self.is_changed = True
        self._tags.add(tag)
        translations: list[etree._Element] = []
        for subject in self._subjects():
            subject.attrib.pop(tag, None)
            for found in subject.findall(tag):
                translations += filter(_is_translation, found.iterfind(f"{_RDF}Alt/{_RDF}li"))
                subject.remove(found)
        if not values and not translations:
            return
        if not self._subjects():
            etree.SubElement(self._rdf, f"{_RDF}Description", {f"{_RDF}about": ""})
        prefix = name.partition(":")[0]
        element = etree.SubElement(self._subjects()[0], tag, nsmap={prefix: _NAMESPACES[prefix]})
        if kind is None:
            element.text = values[0]
            return
        items = etree.SubElement(element, f"{_RDF}{kind}")
        for value in values or [""]:  # Or a translation would become the default.
            language = {_LANGUAGE: "x-default"} if kind == "Alt" else {}
            etree.SubElement(items, f"{_RDF}li", language).text = value
        items.extend(translations)

    def names(self, prefix: str) -> list[str]:
        """The properties that it has of one namespace."""
        start, tags = _tag(f"{prefix}:"), map(str, self._tags)
        return [tag.replace(start, f"{prefix}:") for tag in tags if tag.startswith(start)]

    def content(self) -> bytes:
        if self.toolkit == TOOLKIT:
            etree.indent(self._root, " ")
        return (
            etree.tostring(self._root.getroottree(), encoding="UTF-8", xml_declaration=True) + b"\n"
        )

    def _subjects(self) -> list[etree._Element]:
        """Only these describe the photo. Deeper ones describe faces, edits and the like."""
        return self._rdf.findall(f"{_RDF}Description")


@functools.cache
def _tag(name: str) -> str:
    prefix, _, local = name.partition(":")
    return f"{{{_NAMESPACES[prefix]}}}{local}"


def _is_translation(item: etree._Element) -> bool:
    return item.get(_LANGUAGE, "x-default") != "x-default"
