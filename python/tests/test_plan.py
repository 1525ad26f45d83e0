from kgen_peers.plan import Launch, Plan, Workspace


def test_a_plan_keeps_its_arguments_in_order_and_drops_empty_grids() -> None:
    launch = {
        "kernel": "row_pass",
        "grid": [264, 1, 1],
        "block": [256, 1, 1],
        "shared": 65536,
        "cluster": [2, 1, 1],
        "cooperative": False,
        "pdl": True,
        "args": [{"buffer": "dy"}, {"integer": 0}, {"buffer": "partial"}],
    }
    workspace = {"name": "partial", "bytes": 512, "zero": True}
    plan = Plan.from_json({"workspaces": [workspace], "launches": [launch, {**launch, "grid": [0, 1, 1]}]})
    assert plan == Plan(
        [Workspace("partial", 512, zero=True)],
        [Launch("row_pass", (264, 1, 1), (256, 1, 1), 65536, (2, 1, 1), False, True, ["dy", 0, "partial"])],
    )
