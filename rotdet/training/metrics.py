"""The metrics file: one JSON object per line."""

import json
from pathlib import Path
from typing import Any

from rotdet.files import replacing


class MetricsLog:
    def __init__(self, path: Path, last_step: int) -> None:
        """Opens the file, dropping rows after `last_step`, which a resumed run takes again."""
        self._path = path
        whole_lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        self.rows = [row for row in map(json.loads, whole_lines) if row["step"] <= last_step]
        with replacing(path) as draft:
            draft.write_text("".join(json.dumps(row) + "\n" for row in self.rows))

    def add(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        with self._path.open("a") as stream:
            stream.write(json.dumps(row) + "\n")
