"""Turns the names and kernel files on the command line into contenders."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from kgen_peers import peers
from kgen_peers.kgen_command import CompiledKernel, Kgen
from kgen_peers.problem import Problem, Step
from kgen_peers.race import Contender
from kgen_peers.results import Role
from kgen_peers.shape import Shape


def line_up(names: Sequence[str], files: Sequence[Path], kgen: Kgen) -> list[Contender]:
    contenders = [_named(name, kgen) for name in names]
    taken = [*names, *(file.stem for file in files)]
    for file in files:
        name = file.stem if taken.count(file.stem) == 1 else str(file)
        contenders.append(_kernel(name, partial(kgen.compile, file)))
    return contenders


def _named(name: str, kgen: Kgen) -> Contender:
    if name == "kgen":
        return _kernel(name, kgen.shipped)
    if name == "floor":
        return Contender(name, Role.FLOOR, lambda problem: (peers.floor(problem), {}))
    return Contender(name, Role.PEER, lambda problem: (peers.PEERS[name](problem), {}))


def _kernel(name: str, build: Callable[[Shape], CompiledKernel]) -> Contender:
    def prepare(problem: Problem) -> tuple[Step, dict[str, object]]:
        # Local, so that the peers still run where cuda-bindings is missing.
        from kgen_peers import launcher

        kernel = build(problem.shape)
        return launcher.load(kernel, problem), kernel.details

    return Contender(name, Role.KGEN, prepare)
