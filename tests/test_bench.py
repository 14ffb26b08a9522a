"""The benchmark's method. No test judges a time."""

import pytest

from tvm_detops.bench.measure import Contender, Race, run_race
from tvm_detops.bench.rows import ROWS


def test_only_peers_that_agree_are_timed():
    def missing():
        raise ImportError

    peers = {"right": lambda: Contender(lambda: 1), "wrong": lambda: Contender(lambda: 2), "absent": missing}
    result = run_race(Race(Contender(lambda: 1), peers, lambda ours, theirs: "differs" if ours != theirs else None), 0)
    assert (list(result.peers), result.disagreements, result.absent) == (
        ["right"],
        {"wrong": "differs"},
        {"absent": "missing"},
    )


@pytest.mark.parametrize("row", [row for row in ROWS if "0,000" not in row.name], ids=lambda row: row.name)
def test_installed_peers_agree_with_us(row, monkeypatch):
    monkeypatch.setattr("tvm_detops.bench.measure.FEWEST_ROUNDS", 1)
    result = run_race(row.prepare(), 0)
    assert not result.disagreements
    if not result.peers:
        pytest.skip("none of this row's peers is installed")


def test_the_command(command):
    assert [line.split()[0] for line in command("bench", "prior_box", "--seconds", 0).splitlines()[1:3]] == [
        "row",
        "prior_box",
    ]
    assert "did you mean 'prior_box'" in command("bench", "priorbox", status=1)
