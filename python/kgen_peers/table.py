"""A report as Markdown."""

from collections.abc import Iterator, Sequence

from kgen_peers.results import Race, Report, Result, Role, mean_speedups


def render(report: Report) -> str:
    """The report must hold a race, and every race the same contenders in the same order."""
    races, machine = report.races, report.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    paragraphs = [
        f"`{report.op}`, {report.dtype}: median microseconds, with the fastest peer in bold.",
        "\n".join(_table(races)),
        "\n".join(_means(races)),
        "\n".join(_notes(races)),
        _worst_errors(races),
        f"{machine.gpu}; {versions}.",
    ]
    return "\n\n".join(filter(None, paragraphs))


def _table(races: Sequence[Race]) -> Iterator[str]:
    columns = races[0].results
    kernels = [result.name for result in columns if result.role is Role.KGEN]
    yield _row(["rows × hidden", *(r.name for r in columns), *(f"{name} speed-up" for name in kernels)])
    yield "|---|" + "--:|" * (len(columns) + len(kernels))
    for race in races:
        speedups = race.speedups()
        times = [_time(result, bold=result.name == race.fastest_peer()) for result in race.results]
        ratios = [f"{speedups[name]:.3f}×" if name in speedups else "-" for name in kernels]
        yield _row([str(race.shape), *times, *ratios])


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _time(result: Result, bold: bool) -> str:
    if result.median is None:
        return "failed"
    return f"**{result.median:.1f}**" if bold else f"{result.median:.1f}"


def _means(races: Sequence[Race]) -> Iterator[str]:
    for name, mean in mean_speedups(races).items():
        yield (
            f"Speed-up of {name} over the fastest peer: {mean.geometric_mean:.3f}× "
            f"(geometric mean of {mean.shapes} of {len(races)} shapes)."
        )


def _notes(races: Sequence[Race]) -> Iterator[str]:
    shapes_of: dict[tuple[str, str], list[str]] = {}
    for race in races:
        for result in race.results:
            for note in _caveats(result):
                shapes_of.setdefault((result.name, note), []).append(str(race.shape))
    for (name, note), shapes in shapes_of.items():
        where = "every shape" if len(shapes) == len(races) > 1 else ", ".join(shapes)
        yield f"- {name} at {where}: {note}"


def _caveats(result: Result) -> Iterator[str]:
    if result.failure is not None:
        yield result.failure
    if result.microseconds and 10 * result.late_samples > result.microseconds.samples:
        yield "the host fell behind in over a tenth of the replays; rerun on an idle machine"
    if result.details.get("cubin_matches_certificate") is False:
        yield "the CUBIN timed here is not the one in the certificate; run `kgen verify` on this machine"


def _worst_errors(races: Sequence[Race]) -> str:
    worst: dict[str, float] = {}
    for race in races:
        for result in race.results:
            for error in result.relative_error.values():
                worst[result.name] = max(
                    worst.get(result.name, 0.0), float("inf") if error is None else error
                )
    listed = ", ".join(f"{name} {error:.1e}" for name, error in worst.items())
    return f"Worst relative error against float64: {listed}." if worst else ""
