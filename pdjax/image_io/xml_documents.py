"""Parsing and filtering of XML metadata, with its namespace prefixes unchanged."""

from collections.abc import Container, Iterator
from typing import Any
from xml.dom import minidom
from xml.parsers import expat

from pdjax.errors import InputError
from pdjax.image_io.plain_text import is_image_free

_MAX_DEPTH = 100


def _check_structure(content: bytes) -> None:
    """Rejects deep nesting, on which minidom takes quadratic time, and entity definitions."""
    parser, depth = expat.ParserCreate(), 0

    def change_depth(change: int) -> None:
        nonlocal depth
        if (depth := depth + change) > _MAX_DEPTH:
            raise InputError(f"the XML is nested deeper than {_MAX_DEPTH} levels")

    def reject_declaration(*_: Any) -> None:
        raise InputError("the XML has a document type declaration")

    parser.StartElementHandler = lambda *_: change_depth(1)
    parser.EndElementHandler = lambda *_: change_depth(-1)
    parser.StartDoctypeDeclHandler = reject_declaration
    parser.Parse(content, True)


def parse_document(content: bytes) -> Any:
    """Returns the root element, or raises InputError."""
    try:
        _check_structure(content.rstrip(b"\0"))
        return minidom.parseString(content.rstrip(b"\0")).documentElement
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(f"the XML is corrupt ({error})") from None


def iterate_children(element: Any, name: str | None = None) -> Iterator[Any]:
    """Yields the child elements with this local `name`, or all."""
    children = (node for node in element.childNodes if node.nodeType == node.ELEMENT_NODE)
    return (child for child in children if name in (None, child.localName))


def remove_images(element: Any, image_elements: Container[str]) -> int:
    """Keeps only short plain values, in place, and returns the number of items removed.

    Args:
        element: the root of the subtree.
        image_elements: the local names of elements that are removed whatever they contain.
    """
    names = [name for name, text in element.attributes.items() if not is_image_free(text.encode())]
    for name in names:
        element.removeAttribute(name)
    keeps_text, removed_count, kept = _has_image_free_text(element), len(names), []
    for node in element.childNodes:
        if node.nodeType != node.ELEMENT_NODE:
            kept += [node] * (keeps_text and _is_text(node))
        elif node.localName in image_elements or not _has_image_free_text(node):
            removed_count += 1
        else:
            removed_count += remove_images(node, image_elements)
            kept.append(node)
    element.childNodes[:] = kept
    return removed_count


def _is_text(node: Any) -> bool:
    return node.nodeType in (node.TEXT_NODE, node.CDATA_SECTION_NODE)


def _has_image_free_text(element: Any) -> bool:
    text = "".join(node.data.strip() for node in element.childNodes if _is_text(node))
    return is_image_free(text.encode())
