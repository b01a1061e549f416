"""One module per label format. See `Format` for what each provides."""

from rotdet.labels.formats import (
    coco,
    cvat,
    dior,
    dota,
    hrsc2016,
    icdar,
    msra,
    rolabelimg,
    ssdd,
    ucas_aod,
    yolo,
)
from rotdet.labels.formats.base import Format

# Of the formats that share a suffix, the first to recognise the files reads them.
FORMATS: dict[str, Format] = {
    "icdar": icdar.FORMAT,
    "ucas-aod": ucas_aod.FORMAT,
    "yolo": yolo.FORMAT,
    "dota": dota.FORMAT,
    **dota.VERSIONS,
    "msra-td500": msra.FORMAT,
    "hrsc2016": hrsc2016.FORMAT,
    "cvat": cvat.FORMAT,
    "ssdd": ssdd.FORMAT,
    "dior-r": dior.FORMAT,
    "rolabelimg": rolabelimg.FORMAT,
    "coco": coco.FORMAT,
}
