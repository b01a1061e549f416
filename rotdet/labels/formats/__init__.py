"""One module per label format, which reads and writes it. See `Format` for what each provides."""

import dataclasses
from collections.abc import Callable

from rotdet.labels.formats import (
    coco,
    cvat,
    detections,
    dota,
    icdar,
    label_studio,
    labelme,
    maps,
    msra,
    ppocrlabel,
    table,
    ucas_aod,
    voc,
    yolo,
)
from rotdet.labels.formats.base import Files, Format, Writer


def _map_writer(write: Callable[..., Files]) -> Writer:
    return Writer(write, write, takes_crs=True, keeps=("ignore",))


# Of the formats that share a suffix, the first to recognise the files reads them.
FORMATS: dict[str, Format] = {
    "dota-results": dota.RESULTS,
    "icdar-results": icdar.RESULTS,
    "ppocrlabel": ppocrlabel.FORMAT,
    "icdar": icdar.FORMAT,
    "ucas-aod": ucas_aod.FORMAT,
    "yolo": yolo.FORMAT,
    "dota": dota.FORMAT,
    **dota.VERSIONS,
    "msra-td500": msra.FORMAT,
    "hrsc2016": voc.HRSC2016,
    "cvat": cvat.FORMAT,
    **voc.DIALECTS,
    "label-studio": label_studio.FORMAT,
    "label-studio-csv": label_studio.CSV,
    "x-anylabeling": labelme.X_ANYLABELING,
    "labelme": labelme.LABELME,
    "json": detections.FORMAT,
    "coco": coco.FORMAT,
    "csv": dataclasses.replace(table.FORMAT, writer=_map_writer(table.write)),
}

WRITERS: dict[str, Writer] = {
    **{name: row.writer for name, row in sorted(FORMATS.items()) if row.writer},
    # These pair with their rasters by place, so `maps.read` reads them and they have no row above.
    "geojson": _map_writer(maps.geojson),
    "gpkg": _map_writer(maps.geopackage),
}
