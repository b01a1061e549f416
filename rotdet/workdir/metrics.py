"""A run's metrics: a file with one JSON object per line, and the same for TensorBoard."""

import json
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from rotdet import buckets
from rotdet.workdir.folder import Workdir, write_whole


class MetricsLog:
    def __init__(self, workdir: Workdir, last_step: int) -> None:
        """Drops the rows after `last_step`, which a resumed run takes again."""
        self.rows = [row for row in workdir.read_metrics() if row["step"] <= last_step]
        # A bucket's files cannot grow, so they are written here and copied at each checkpoint.
        self._scratch = tempfile.TemporaryDirectory() if buckets.is_remote(workdir.path) else None
        self._workdir = workdir
        self._local = Workdir(self._scratch.name) if self._scratch else workdir
        lines = "".join(json.dumps(row) + "\n" for row in self.rows)
        write_whole(self._local.metrics_file, lines.encode())
        self._local.tensorboard.mkdir(exist_ok=True)
        self._events = EventsWriter(f"{self._local.tensorboard}/events", uuid.uuid4().hex[:6])
        self._event(last_step + 1, session_log=SessionLog(status=SessionLog.START))

    def _event(self, step: int, **content: Any) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **content))
        self._events.flush()

    def add(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        with Path(self._local.metrics_file).open("a", encoding="utf-8", newline="\n") as stream:
            stream.write(json.dumps(row) + "\n")
        section, values = (
            ("validation", row["validation"]) if "validation" in row else ("train", row)
        )
        for name in values.keys() - {"step"}:
            tag = f"{section}/{name.replace(':', '-')}"
            self._event(row["step"], summary=summary.scalar(tag, values[name]))

    def add_picture(self, step: int, picture: Image.Image) -> None:
        pixels = np.asarray(picture.reduce(2))
        self._event(step, summary=summary.image("predictions", pixels, dataformats="HWC"))

    def upload(self) -> None:
        if self._scratch:
            buckets.copy_folder(self._scratch.name, self._workdir.path)

    def close(self) -> None:
        self._events.close()
        if self._scratch:
            self._scratch.cleanup()
