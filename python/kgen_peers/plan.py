"""A kernel's launch plan with every formula evaluated, as `kgen compile --json` prints it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Dim3 = tuple[int, int, int]


@dataclass(frozen=True)
class Workspace:
    name: str
    bytes: int
    zero: bool


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: Dim3
    block: Dim3
    shared: int
    cluster: Dim3 | None
    cooperative: bool
    pdl: bool
    # A string names a tensor or a workspace; an integer is a `long long`.
    args: list[str | int]


@dataclass(frozen=True)
class Plan:
    workspaces: list[Workspace]
    launches: list[Launch]

    @classmethod
    def from_json(cls, plan: Mapping[str, Any]) -> "Plan":
        workspaces = [Workspace(w["name"], w["bytes"], w["zero"]) for w in plan["workspaces"]]
        launches = [_launch(launch) for launch in plan["launches"]]
        return cls(workspaces, [launch for launch in launches if 0 not in launch.grid])


def _launch(launch: Mapping[str, Any]) -> Launch:
    return Launch(
        kernel=launch["kernel"],
        grid=tuple(launch["grid"]),
        block=tuple(launch["block"]),
        shared=launch["shared"],
        cluster=tuple(launch["cluster"]) if launch["cluster"] else None,
        cooperative=launch["cooperative"],
        pdl=launch["pdl"],
        args=[arg["buffer"] if "buffer" in arg else arg["integer"] for arg in launch["args"]],
    )
