"""XML label files, and their fields."""

from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from rotdet.labels.formats.base import LabelError, LabelFile
from rotdet.labels.formats.rows import is_number

_DEEPEST = 50
_LINE = "@line"


def parse(file: LabelFile, root_tag: str) -> Element:
    """The file's tree, with tags in lower case. `line_of` gives each element's line."""
    parser, builder, depth = expat.ParserCreate(), TreeBuilder(), 0
    content = file.content.lstrip()
    skipped = file.content.count(b"\n", 0, len(file.content) - len(content))

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > _DEEPEST:
            raise LabelError("is nested too deeply to be a label file.")
        lowered = {key.lower(): value for key, value in attributes.items()}
        builder.start(tag.lower(), {**lowered, _LINE: str(parser.CurrentLineNumber + skipped)})

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.lower())

    def refuse_entity(*declaration: object) -> None:
        # A few of them can expand to gigabytes, and no labelling tool writes any.
        raise LabelError("declares XML entities. Write their text in place, without a DOCTYPE.")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse_entity
    try:
        parser.Parse(content, True)
    except LabelError:
        raise
    except expat.ExpatError as error:
        message = f"is not valid XML ({expat.ErrorString(error.code)}). Save it again, as UTF-8."
        raise LabelError(message, error.lineno + skipped) from None
    except (ValueError, LookupError):
        raise LabelError('declares another encoding. Save it with encoding="UTF-8".', 1) from None
    root = builder.close()
    if root.tag != root_tag:
        raise LabelError(f"begins with <{root.tag}>; expected <{root_tag}>.", line_of(root))
    return root


def line_of(element: Element) -> int:
    return int(element.attrib[_LINE])


def text_of(element: Element, name: str) -> str:
    """A child's text or an attribute's value; empty if there is neither."""
    return (element.findtext(name) or element.get(name) or "").strip()


def fields_of(element: Element) -> dict[str, Any]:
    """An element's attributes and children by name. A name that repeats holds a list."""
    found: dict[str, list[Any]] = {k: [v] for k, v in element.attrib.items() if k != _LINE}
    for child in element:
        is_leaf = not len(child) and (child.text or len(child.attrib) == 1)
        value = (child.text or "").strip() if is_leaf else fields_of(child)
        found.setdefault(child.tag, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in found.items()}


def numbers_of(element: Element, *names: str) -> list[float]:
    texts = [text_of(element, name) for name in names]
    for name, text in zip(names, texts, strict=True):
        if not is_number(text):
            found = f"is {text[:40]!r}" if text else "is missing"
            message = f"{name} in <{element.tag}> {found}; expected a number such as 12.5."
            raise LabelError(message, line_of(element))
    return list(map(float, texts))


def size_of(element: Element | None, width: str, height: str) -> tuple[int, int] | None:
    texts = [] if element is None else [text_of(element, name) for name in (width, height)]
    if not texts or not all(is_number(text) and 0 < float(text) < 1e9 for text in texts):
        return None
    return round(float(texts[0])), round(float(texts[1]))
