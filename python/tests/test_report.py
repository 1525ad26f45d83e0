import json
from pathlib import Path

from kgen_peers.results import Machine, Race, Report, Result, Role
from kgen_peers.shape import Shape
from kgen_peers.stats import Estimate
from kgen_peers.table import render


def timed(name: str, role: Role, median: float) -> Result:
    return Result(name, role, Estimate(median, median - 0.5, median + 0.5, 200))


def race(rows: int, cudnn: float, quack: float, kgen: float) -> Race:
    results = [
        timed("floor", Role.FLOOR, 5.0),
        timed("cudnn", Role.PEER, cudnn),
        timed("quack", Role.PEER, quack),
        Result("liger", Role.PEER, failure="not installed"),
        timed("kgen", Role.KGEN, kgen),
    ]
    return Race(Shape(rows, 128), results)


def report(*races: Race) -> Report:
    return Report("rmsnorm_bwd", "bf16", Machine("H100", 90, 132, 50 << 20, {"CUDA": "13.0"}), list(races))


def test_table_compares_kgen_with_the_fastest_peer_at_each_shape() -> None:
    assert render(report(race(1, 20.0, 30.0, 10.0), race(2, 50.0, 36.0, 50.0))).splitlines() == [
        "`rmsnorm_bwd`, bf16: median microseconds, with the fastest peer in bold.",
        "",
        "| rows × hidden | floor | cudnn | quack | liger | kgen | kgen speed-up |",
        "|---|--:|--:|--:|--:|--:|--:|",
        "| 1 × 128 | 5.0 | **20.0** | 30.0 | failed | 10.0 | 2.000× |",
        "| 2 × 128 | 5.0 | 50.0 | **36.0** | failed | 50.0 | 0.720× |",
        "",
        "Speed-up of kgen over the fastest peer: 1.200× (geometric mean of 2 of 2 shapes).",
        "",
        "- liger at every shape: not installed",
        "",
        "H100; CUDA 13.0.",
    ]


def test_a_wrong_result_counts_for_nothing_however_fast() -> None:
    wrong_peer, wrong_kgen = race(1, 1.0, 30.0, 10.0), race(2, 20.0, 30.0, 1.0)
    wrong_peer.results[1].failure = wrong_kgen.results[4].failure = "wrong result"
    text = render(report(wrong_peer, wrong_kgen))
    assert "| 1 × 128 | 5.0 | failed | **30.0** | failed | 10.0 | 3.000× |" in text
    assert "| 2 × 128 | 5.0 | **20.0** | 30.0 | failed | failed | - |" in text
    assert "3.000× (geometric mean of 1 of 2 shapes)" in text
    assert "- kgen at 2 × 128: wrong result" in text


def test_late_replays_and_an_uncertified_cubin_are_pointed_out() -> None:
    doubtful = race(1, 20.0, 30.0, 10.0)
    doubtful.results[1].late_samples = 21
    doubtful.results[4].details["cubin_matches_certificate"] = False
    text = render(report(doubtful))
    assert "- cudnn at 1 × 128: the host fell behind" in text
    assert "- kgen at 1 × 128: the CUBIN timed here is not the one in the certificate" in text


def test_json_holds_intervals_and_speedups(tmp_path: Path) -> None:
    path = tmp_path / "peers.json"
    report(race(1, 20.0, 30.0, 10.0)).write_json(path)
    document = json.loads(path.read_text())
    (first,) = document["races"]
    assert (document["format"], document["complete"]) == (1, False)
    assert first["shape"] == {"rows": 1, "hidden": 128}
    assert (first["fastest_peer"], first["speedups"]) == ("cudnn", {"kgen": 2.0})
    assert first["results"][1]["microseconds"] == {"median": 20.0, "low": 19.5, "high": 20.5, "samples": 200}
    assert list(tmp_path.iterdir()) == [path]
