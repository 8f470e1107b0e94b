"""Reading and setting the caption in XMP, which leaves everything else in it as it is."""

from __future__ import annotations

from lxml import etree

_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_NAMESPACES = {"dc": "http://purl.org/dc/elements/1.1/", "tiff": "http://ns.adobe.com/tiff/1.0/"}
# Most photo managers read the first. immich prefers the second.
_PROPERTIES = (f"{{{_NAMESPACES['dc']}}}description", f"{{{_NAMESPACES['tiff']}}}ImageDescription")

_EMPTY = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="keras-caption">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about=""
    xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:tiff="http://ns.adobe.com/tiff/1.0/"/>
 </rdf:RDF>
</x:xmpmeta>"""


class NotXmp(ValueError):
    """Holds what is wrong with it."""


class Xmp:
    """The content of a sidecar, or the packet inside a photo. No content starts a new one."""

    def __init__(self, content: bytes = b""):
        self._is_new = not content.strip()
        parser = etree.XMLParser(resolve_entities=False, strip_cdata=False)
        try:
            self._root = etree.fromstring(
                _EMPTY if self._is_new else content.strip(b" \r\n"), parser
            )
        except etree.XMLSyntaxError as error:
            raise NotXmp(error.msg) from None
        rdf = next(self._root.iter(f"{_RDF}RDF"), None)
        if rdf is None:
            raise NotXmp("it has no rdf:RDF element")
        self._rdf = rdf

    def captions(self) -> list[str]:
        """In every language, and in the short form of an attribute too."""
        texts = []
        for name in _PROPERTIES:
            for subject in self._subjects():
                texts.append(subject.get(name, ""))
                texts += (text for found in subject.findall(name) for text in found.itertext())
        return [text.strip() for text in texts if text.strip()]

    def set_caption(self, text: str) -> None:
        """Replaces the caption of the default language. Translations stay."""
        for name in _PROPERTIES:
            choices = self._choices(name)
            for old in choices.findall(f"{_RDF}li"):
                if old.get(_LANGUAGE, "x-default") == "x-default":
                    choices.remove(old)
            item = etree.SubElement(choices, f"{_RDF}li", {_LANGUAGE: "x-default"})
            item.text = text
            choices.insert(0, item)

    def content(self) -> bytes:
        if self._is_new:
            etree.indent(self._root, " ")
        return (
            etree.tostring(self._root.getroottree(), encoding="UTF-8", xml_declaration=True) + b"\n"
        )

    def _subjects(self) -> list[etree._Element]:
        """Only these describe the photo. Deeper ones describe faces, edits and the like."""
        return self._rdf.findall(f"{_RDF}Description")

    def _choices(self, name: str) -> etree._Element:
        """The property's `rdf:Alt`, which takes the place of any simpler form."""
        for subject in self._subjects():
            subject.attrib.pop(name, None)
            for found in subject.findall(name):
                if found.find(f"{_RDF}Alt") is None:
                    subject.remove(found)
        choices = self._rdf.find(f"{_RDF}Description/{name}/{_RDF}Alt")
        if choices is not None:
            return choices
        if not self._subjects():
            etree.SubElement(self._rdf, f"{_RDF}Description", {f"{_RDF}about": ""})
        own = {prefix: uri for prefix, uri in _NAMESPACES.items() if uri in name}
        return etree.SubElement(
            etree.SubElement(self._subjects()[0], name, nsmap=own), f"{_RDF}Alt"
        )
