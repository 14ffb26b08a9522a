"""One run of the benchmark, as data."""

import statistics
from typing import Any

import msgspec

from tvm_detops.bench.growth import Growth
from tvm_detops.bench.measure import Result
from tvm_detops.bench.rows import Row

FLOOR_FACTOR, FLOOR_MICROSECONDS = 1.3, 6  # what a row that is bound by its scan may take


def ratio_of(row: Row, result: Result) -> float | None:
    """Of the minima. For threads it is of the medians, since one core of a shared machine is quiet oftener than two."""
    return result.ratio[row.group == "threads"] if result.ratio else None


def meets_target(row: Row, result: Result) -> bool | None:
    ratio = ratio_of(row, result)
    return None if row.target is None or ratio is None else ratio >= row.target


def floor_bound(row: Row, result: Result) -> float | None:
    return FLOOR_FACTOR * result.floor.minimum_us + FLOOR_MICROSECONDS if row.is_scan_bound and result.floor else None


class Report:
    def __init__(self, machine: str) -> None:
        self.machine, self.results = machine, list[tuple[Row, Result]]()
        self.growth, self.start_up_ms = list[Growth](), dict[str, float]()

    @property
    def main_ratios(self) -> list[float]:
        return [result.ratio.minimum_us for row, result in self.results if row.group == "main" and result.ratio]

    @property
    def geometric_mean(self) -> float | None:
        return statistics.geometric_mean(self.main_ratios) if self.main_ratios else None

    def as_json(self) -> bytes:
        whole = {
            "machine": self.machine,
            "geometric_mean": self.geometric_mean,
            "rows": [_as_table(row, result) for row, result in self.results],
            "growth": [one._asdict() for one in self.growth],
            "start_up_ms": self.start_up_ms,
        }
        return msgspec.json.format(msgspec.json.encode(whole)) + b"\n"


def _as_table(row: Row, result: Result) -> dict[str, Any]:
    return {
        "name": row.name,
        "group": row.group,
        "ours": result.ours._asdict(),
        "peers": {name: timing._asdict() for name, timing in result.peers.items()},
        "fastest_peer": result.fastest_peer,
        "ratio": ratio_of(row, result),
        "target": row.target,
        "meets_target": meets_target(row, result),
        "floor": result.floor and result.floor._asdict(),
        "floor_bound_us": floor_bound(row, result),
        "not_timed": result.absent | result.disagreements,
        "note": result.note,
    }
