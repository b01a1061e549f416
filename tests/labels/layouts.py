"""Generates folders of data in many layouts, and checks that no file of one drops out unseen."""

import json

from rotdet.labels.split_names import SPLIT_WORDS
from tests.support import write_tree

_DATA_SUFFIXES = {
    ".png",
    ".jpg",
    ".bmp",
    ".tif",
    ".txt",
    ".xml",
    ".json",
    ".csv",
    ".geojson",
    ".gif",
}
_DESCRIBING = {"classes", "default", "labelmap", "filestate", "notes", *SPLIT_WORDS}
FORMATS = ("dota", "yolo", "icdar", "coco", "voc")


def assert_all_accounted_for(dataset, *folders):
    """Each image and label file is trained on, validated on or scored, or is named in a problem."""
    default = {dataset.training_split, "val", dataset.scoring_split}
    used = [sample for name in default for sample in dataset.splits.get(name, ()) if sample.image]
    files = [file for sample in used for file in (sample.image, sample.label_file)]
    files += [file for problem in dataset.problems for file in problem.files]
    known = {file.resolve() for file in files}
    present = {file.resolve() for folder in folders for file in folder.rglob("[!.]*")}
    lost = [
        f
        for f in present - known
        if f.suffix.lower() in _DATA_SUFFIXES and f.stem.lower() not in _DESCRIBING
    ]
    assert not lost, lost
    assert len({sample.image for sample in used}) == len(used)


def _label(kind, width, name, number):
    """One object, whose first x is the width of its image: a wrong pairing shows."""
    xy = [width, 10, width + 9, 14, width + 7, 19, width - 2, 15]
    corners = "".join(
        f"<{axis}{i // 2 + 1}>{v}</{axis}{i // 2 + 1}>"
        for i, (axis, v) in enumerate(zip("xy" * 4, xy, strict=True))
    )
    return {
        "dota": f"{' '.join(map(str, xy))} {name} 0",
        "yolo": f"{number} "
        + " ".join(str(v / side) for v, side in zip(xy, (width, 20) * 4, strict=True)),
        "icdar": f"{','.join(map(str, xy))},word",
        "coco": {"image_id": width, "category_id": 1, "segmentation": [xy]},
        "voc": f"<annotation><object><name>{name}</name><rotated_bndbox>{corners}"
        "</rotated_bndbox></object></annotation>",
    }[kind]


def write_part(rng, folder, widths, kind):
    """A small data set. Returns the class and the split of each labelled image, by its width."""
    told_by = rng.choice(["nothing", "folders", "lists", "yaml" if kind == "yolo" else "folders"])
    apart = told_by == "yaml" or rng.random() < 0.5
    classes = rng.sample(["ship", "car", "storage tank"], 2)
    splits = (
        [None]
        if told_by == "nothing"
        else rng.choice([["train", "val"], ["train", "val", "test"], ["trainval", "test"]])
    )
    files, truth, described = {}, {}, [f"names: {classes}"]
    for order, split in enumerate(splits):
        sub = {"folders": f"{split}/", "yaml": f"set{order}/"}.get(told_by, "")
        images, labels = (f"{sub}images/", f"{sub}labels/") if apart else (sub, sub)
        coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": classes[0]}]}
        stems = [
            f"f{index + (3 * order if told_by == 'lists' else 0)}"
            for index in range(rng.randint(1, 3))
        ]
        for stem in stems:
            width, number = next(widths), 0 if kind == "coco" else rng.randint(0, 1)
            files[f"{images}{stem}.png"] = (width, 20)
            label = _label(kind, width, classes[number], number)
            truth[width] = "text" if kind == "icdar" else classes[number], split
            if kind == "coco":
                coco["images"].append({"id": width, "file_name": f"{stem}.png"})
                coco["annotations"].append(label)
                files[f"{labels}part{order}.json"] = json.dumps(coco)
            else:
                name = {"icdar": f"gt_{stem}.txt", "voc": f"{stem}.xml"}.get(kind, f"{stem}.txt")
                files[labels + name] = label
        if told_by == "lists":
            files[f"sets/{split}.txt"] = "\n".join(stems)
        elif told_by == "yaml":
            described.append(f"{split}: {images}")
        oddities = {
            f"{images}bare{order}.png": (next(widths), 20),
            f"{sub}plots/curve.png": (next(widths), 20),
            f"{labels}memo.txt": "check these again",
            f"{sub}run.json": "{}",
            f"{images}clip.gif": (9, 9),
        }
        files |= {name: content for name, content in oddities.items() if rng.random() < 0.2}
    if kind == "yolo":
        files |= (
            {"data.yaml": "\n".join(described)}
            if told_by == "yaml"
            else {"classes.txt": "\n".join(classes)}
        )
    write_tree(folder, files)
    return truth
