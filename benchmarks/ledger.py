"""The results of a long benchmark, a line of JSON each, so that it can be stopped and resumed."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


class Ledger:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path, self._rows = path, [json.loads(line) for line in path.read_text().splitlines()]

    def rows(self, **key: Any) -> list[dict[str, Any]]:
        return [row for row in self._rows if key.items() <= row.items()]

    def fill(self, measure: Callable[..., dict[str, Any]], **key: Any) -> None:
        """Keep `measure(**key)` and its CPU time, unless they are there already."""
        if self.rows(**key):
            return
        start = time.process_time()
        self._rows.append(key | measure(**key) | {"seconds": round(time.process_time() - start, 2)})
        with self._path.open("a") as file:
            print(json.dumps(self._rows[-1]), file=file)
        print(self._rows[-1], flush=True)


def mean_and_error(values: Any) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.nan
