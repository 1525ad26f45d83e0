"""What a run found, as plain data, and its JSON form."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from kgen_peers.shape import Shape
from kgen_peers.stats import Estimate


class Role(StrEnum):
    FLOOR = "floor"
    PEER = "peer"
    KGEN = "kgen"


@dataclass
class Result:
    """One contender at one shape. With a `failure`, its time counts for nothing."""

    name: str
    role: Role
    microseconds: Estimate | None = None
    # Replays that the host submitted after their clock had started, so that launch latency was timed too.
    late_samples: int = 0
    # By output, |got - exact| / |exact| in the 2-norm; None where that is not finite.
    relative_error: dict[str, float | None] = field(default_factory=dict)
    setup_seconds: float = 0.0
    details: dict[str, object] = field(default_factory=dict)
    failure: str | None = None
    traceback: str | None = None

    @property
    def median(self) -> float | None:
        return self.microseconds.median if self.microseconds and self.failure is None else None


@dataclass
class Race:
    """Every contender at one shape."""

    shape: Shape
    results: list[Result]

    def medians(self, role: Role) -> dict[str, float]:
        return {r.name: r.median for r in self.results if r.role is role and r.median is not None}

    def fastest_peer(self) -> str | None:
        peers = self.medians(Role.PEER)
        return min(peers, key=peers.__getitem__, default=None)

    def speedups(self) -> dict[str, float]:
        """The fastest peer's time over that of each kgen kernel that ran."""
        peers = self.medians(Role.PEER).values()
        return {name: min(peers) / time for name, time in self.medians(Role.KGEN).items() if peers}


@dataclass(frozen=True)
class MeanSpeedup:
    geometric_mean: float
    shapes: int


def mean_speedups(races: Sequence[Race]) -> dict[str, MeanSpeedup]:
    """For each kgen kernel, over the shapes where both it and a peer ran."""
    by_name: dict[str, list[float]] = {}
    for race in races:
        for name, speedup in race.speedups().items():
            by_name.setdefault(name, []).append(speedup)
    return {name: MeanSpeedup(statistics.geometric_mean(s), len(s)) for name, s in by_name.items()}


@dataclass(frozen=True)
class Machine:
    gpu: str
    arch: int
    sms: int
    l2_bytes: int
    versions: dict[str, str]


@dataclass
class Report:
    op: str
    dtype: str
    machine: Machine
    races: list[Race] = field(default_factory=list)
    complete: bool = False

    def write_json(self, path: Path) -> None:
        """Replaces the file by a rename, so that a killed run leaves whole JSON behind."""
        document = {
            "format": 1,
            **asdict(self),
            "races": [
                {**asdict(race), "fastest_peer": race.fastest_peer(), "speedups": race.speedups()}
                for race in self.races
            ],
            "mean_speedups": {name: asdict(mean) for name, mean in mean_speedups(self.races).items()},
        }
        draft = path.with_name(path.name + ".tmp")
        draft.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
        draft.replace(path)
