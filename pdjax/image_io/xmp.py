"""XMP packets. Edits are textual, so the rest of a packet keeps its bytes."""

import re

# An image is stored in Base64, under any property name. These prefixes start a JPEG and a PNG.
_IMAGE = rb"\s*(?:/9j/|iVBORw0KGgo)"
_PREVIEW = re.compile(
    rb"<(?P<list>[\w.-]+:(?:Thumbnails|PageInfo))\b(?:[^>]*/>|.*?</(?P=list)>)"
    rb"|<(?P<name>[\w.:-]+)(?:\s[^<>]*)?>" + _IMAGE + rb"[^<]*</(?P=name)>"
    rb"|\s[\w.:-]+=(?P<quote>[\"'])" + _IMAGE + rb".*?(?P=quote)",
    re.DOTALL,
)
_ORIENTATION = re.compile(rb"(tiff:Orientation\s*(?:=\s*[\"']|>))\s*\d")
_EXTENSION_POINTER = re.compile(
    rb"\sxmpNote:HasExtendedXMP=[\"']\w+[\"']|<(xmpNote:HasExtendedXMP)>\w+</\1>"
)
_DESCRIPTIONS = re.compile(rb"<rdf:RDF[^>]*>(.*)</rdf:RDF>", re.DOTALL)
_POINTER_PACKET = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF '
    b'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about="" '
    b'xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="%s"/></rdf:RDF>'
    b"</x:xmpmeta>"
)


def remove_previews(packet: bytes) -> bytes:
    """Removes thumbnails, depth maps and any other embedded image."""
    return _PREVIEW.sub(b"", packet)


def reset_orientation(packet: bytes) -> bytes:
    """Sets tiff:Orientation to 1."""
    return _ORIENTATION.sub(rb"\g<1>1", packet)


def merge_extension(packet: bytes, extension: bytes) -> bytes:
    """Joins the two packets of a JPEG with extended XMP."""
    match = _DESCRIPTIONS.search(extension)
    head, end, tail = _EXTENSION_POINTER.sub(b"", packet).rpartition(b"</rdf:RDF>")
    return head + match[1] + end + tail if match and end else packet


def build_pointer_packet(guid: bytes) -> bytes:
    """Returns the main packet of a JPEG whose properties are all in the extension `guid`."""
    return _POINTER_PACKET % guid
