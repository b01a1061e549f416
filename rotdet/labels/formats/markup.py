"""XML label files, and the Pascal VOC layout that several formats share."""

from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from rotdet.labels.formats.base import ImageLabels, LabelError, LabelFile, upright_outline
from rotdet.labels.formats.rows import flag, is_number


def parse(file: LabelFile, root_tag: str) -> Element:
    """The file's tree, with tags in lower case and each element's line under "@line"."""
    parser, builder = expat.ParserCreate(), TreeBuilder()

    def start(tag: str, attributes: dict[str, str]) -> None:
        lowered = {key.lower(): value for key, value in attributes.items()}
        builder.start(tag.lower(), {**lowered, "@line": str(parser.CurrentLineNumber + skipped)})

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    content = file.content.lstrip()
    skipped = file.content.count(b"\n", 0, len(file.content) - len(content))
    try:
        parser.Parse(content, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise LabelError(f"is not valid XML ({error}).", parser.ErrorLineNumber + skipped) from None
    root = builder.close()
    if root.tag != root_tag:
        raise LabelError(f"begins with <{root.tag}>; expected <{root_tag}>.", line_of(root))
    return root


def line_of(element: Element) -> int:
    return int(element.attrib["@line"])


def text_of(element: Element, name: str) -> str:
    """A child's text or an attribute's value; empty if there is neither."""
    return (element.findtext(name) or element.get(name) or "").strip()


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


def is_difficult(element: Element) -> bool:
    text = text_of(element, "difficult") or "0"
    if (difficult := flag(text)) is None:
        raise LabelError(f"difficult is {text[:40]!r}; expected 0 or 1.")
    return difficult


def read_voc(
    file: LabelFile, tag: str, outline: Callable[[Element], list[float]]
) -> Iterator[ImageLabels]:
    """Objects whose `tag` child gives their `outline`; those without one may be upright boxes."""
    root = parse(file, "annotation")
    sheet = ImageLabels.named_after(file)
    sheet.size = size_of(root.find("size"), "width", "height")
    for item in root.iter("object"):
        with file.at(line_of(item)):
            rotated, upright = item.find(tag), item.find("bndbox")
            if rotated is not None:
                points = outline(rotated)
            elif upright is None or any(
                child.tag.endswith("bndbox") and child is not upright for child in item
            ):
                raise LabelError(f"an object has no <{tag}>. Keep one label format in a data set.")
            else:
                points = upright_outline(*numbers_of(upright, "xmin", "ymin", "xmax", "ymax"))
            sheet.add(points, text_of(item, "name"), is_difficult(item))
    yield sheet
