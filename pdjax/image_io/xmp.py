"""XMP packets. Edits other than `remove_previews` keep the bytes of the rest of a packet."""

import re

from pdjax.image_io import xml_documents

_PREVIEW_ELEMENTS = ("Thumbnails", "PageInfo")
_ORIENTATION = re.compile(rb"(tiff:Orientation\s*(?:=\s*[\"']|>))\s*\d")
_EXTENSION_POINTER = re.compile(
    rb"\sxmpNote:HasExtendedXMP=[\"']\w+[\"']|<(xmpNote:HasExtendedXMP)>\w+</\1>"
)
_PACKET = b'<?xpacket begin="\xef\xbb\xbf" id="W5M0MpCehiHzreSzNTczkc9d"?>%s<?xpacket end="w"?>'
_POINTER_PACKET = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF '
    b'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about="" '
    b'xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="%s"/></rdf:RDF>'
    b"</x:xmpmeta>"
)


def remove_previews(packet: bytes) -> bytes:
    """Keeps only the properties that are short plain text, or raises InputError."""
    root = xml_documents.parse_document(packet)
    xml_documents.remove_images(root, _PREVIEW_ELEMENTS)
    return _PACKET % root.toxml().encode()


def reset_orientation(packet: bytes) -> bytes:
    """Sets tiff:Orientation to 1."""
    return _ORIENTATION.sub(rb"\g<1>1", packet)


def merge_extension(packet: bytes, extension: bytes) -> bytes:
    """Joins the two packets of a JPEG with extended XMP."""
    descriptions = (
        extension.partition(b"<rdf:RDF")[2].partition(b">")[2].rpartition(b"</rdf:RDF>")[0]
    )
    head, end, tail = _EXTENSION_POINTER.sub(b"", packet).rpartition(b"</rdf:RDF>")
    return head + descriptions + end + tail if descriptions and end else packet


def build_pointer_packet(guid: bytes) -> bytes:
    """Returns the main packet of a JPEG whose properties are all in the extension `guid`."""
    return _POINTER_PACKET % guid
