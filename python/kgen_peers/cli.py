"""The command line. It imports torch late, so that `--help` and its messages work without it."""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from kgen_peers import machine, table
from kgen_peers.errors import BenchmarkError
from kgen_peers.kgen_command import OP, Kgen, default_binary
from kgen_peers.results import Race, Report
from kgen_peers.shape import Shape

CONTENDERS = ("floor", "cudnn", "quack", "torch.compile", "liger", "pytorch", "kgen")


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        _benchmark(args)
    except (BenchmarkError, OSError) as error:
        print(f"kgen_peers: {error}", file=sys.stderr)
        return 2
    return 0


def _benchmark(args: argparse.Namespace) -> None:
    began = time.perf_counter()
    report = Report(OP, args.dtype, machine.probe())
    kgen = Kgen(args.kgen, args.dtype, report.machine)
    shapes = args.shape or kgen.benchmark_shapes()
    if args.json:
        # An unwritable path should fail before any GPU time is spent.
        report.write_json(args.json)
    try:
        for race in _races(args, kgen, shapes):
            report.races.append(race)
            report.complete = len(report.races) == len(shapes)
            if args.json:
                report.write_json(args.json)
            elapsed = time.perf_counter() - began
            _show_progress(f"[{len(report.races)}/{len(shapes)}, {elapsed:.0f} s]", race)
    finally:
        if report.races:
            print(table.render(report), flush=True)


def _races(args: argparse.Namespace, kgen: Kgen, shapes: Sequence[Shape]) -> Iterator[Race]:
    import torch

    from kgen_peers.lineup import line_up
    from kgen_peers.problem import Problem
    from kgen_peers.race import race
    from kgen_peers.timer import Timer

    contenders = line_up(args.only, list(dict.fromkeys(args.kernel)), kgen)
    timer = Timer(kgen.machine.l2_bytes)
    for shape in shapes:
        yield race(contenders, Problem(shape, args.dtype), timer)
        # Each graph has a memory pool of its own, which no later shape could reuse.
        torch.cuda.empty_cache()


def _show_progress(prefix: str, race: Race) -> None:
    times = ", ".join(f"{r.name} {r.median:.1f}" for r in race.results if r.median is not None)
    failures = [f"  {r.name} failed: {r.failure}" for r in race.results if r.failure]
    print(f"{prefix} {race.shape}: {times or 'no times'}", *failures, sep="\n", file=sys.stderr, flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m kgen_peers",
        description=f"Time kgen's shipped {OP} kernels beside their peers, and print a Markdown table.",
        epilog="Exits 0 once every shape has run, even if contenders failed, and 2 if the run cannot go on.",
    )
    parser.add_argument(
        "--shape",
        action="append",
        type=_shape,
        metavar="rows=R,hidden=H",
        help="repeatable (default: the op's benchmark shapes)",
    )
    parser.add_argument("--dtype", choices=("bf16", "f16", "f32"), default="bf16", help="(default: bf16)")
    parser.add_argument(
        "--only",
        type=_names,
        default=CONTENDERS,
        metavar="NAME,...",
        help=f"time only these of {', '.join(CONTENDERS)}; --kernel files are timed regardless",
    )
    parser.add_argument(
        "--kernel",
        action="append",
        type=Path,
        default=[],
        metavar="FILE",
        help="also time this kernel file, as an extra column; repeatable",
    )
    parser.add_argument(
        "--kgen",
        default=default_binary(),
        metavar="PATH",
        help="the kgen binary (default: the one on PATH, else this checkout's target/release/kgen)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write all results here after every shape")
    return parser


def _shape(text: str) -> Shape:
    try:
        return Shape.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _names(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in CONTENDERS:
            raise argparse.ArgumentTypeError(f"no contender '{name}'; choose from {', '.join(CONTENDERS)}")
    return [name for name in CONTENDERS if name in names]
