"""The budget for trajectories, on a real history, and a volume that trajectories have filled."""

import subprocess
import sys

import pytest

from goldgate.controller.housekeeping import Housekeeper, excess_bytes
from goldgate.controller.settings import Settings
from goldgate.queries.report import run_report
from goldgate.store.database import Sizes
from tests.support.history import filled_once

GB = 10**9


@pytest.mark.parametrize(
    ("held", "sizes", "is_full", "excess"),
    [
        (4 * GB, Sizes(5 * GB, 5 * GB, 10 * GB), False, (0, 0)),
        (6 * GB, Sizes(7 * GB, 3 * GB, 10 * GB), False, (GB, 0)),
        (GB, Sizes(2 * GB, 0, 2 * GB), False, (0, GB // 5)),
        (GB, Sizes(2 * GB, 2 * GB, 1000 * GB), False, (0, 0)),
        (GB, Sizes(2 * GB), False, (0, 0)),
        (GB, Sizes(2 * GB), True, (0, GB // 10)),
    ],
)
def test_what_has_to_go(held, sizes, is_full, excess):
    assert excess_bytes(held, 5 * GB, sizes, is_full=is_full) == excess


def test_the_budget_spares_what_the_reports_of_a_release_and_a_veto_show(
    tmp_path_factory, tmp_path
):
    history = filled_once(tmp_path_factory.getbasetemp()).copy(tmp_path / "goldgate.db")
    store, runs = history.store, {m: history.run_of(m) for m in ("good", "reckless", "worse")}
    before = {model: run_report(store, run).examples for model, run in runs.items()}
    held = store.retention.usage().trajectories.total()
    Housekeeper(store, Settings(trajectory_gigabytes=1e-9)).tidy()
    assert all(before.values())
    assert {m for m, run in runs.items() if run_report(store, run).examples == before[m]} == {
        "good",
        "reckless",
    }
    assert store.retention.usage().trajectories.total() < held / 4


FILL = """
import json, os, sys
from goldgate.api.reasons import Problem
from goldgate.controller.housekeeping import Housekeeper
from goldgate.controller.settings import Settings
from goldgate.store.store import Store
from tests.store.test_texts import add

store = Store.open(f"sqlite:///{sys.argv[1]}/goldgate.db")
keeper = Housekeeper(store, Settings())
keeper.tidy()
try:
    for number in range(1000):
        add(store, "a", {f"k{number}": json.dumps([os.urandom(2**19).hex()])})
except Problem as problem:
    print(problem.reason)
keeper.tidy()
for more in range(5):
    add(store, "a", {f"more{more}": json.dumps([os.urandom(2**19).hex()])})
names = {"k0": "oldest", f"k{number - 1}": "newest"}
print(*(names[key] for key in store.evidence.has_trajectories(list(names))))
"""


@pytest.mark.slow
def test_a_volume_that_trajectories_have_filled_recovers_unaided(tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("a small volume takes a mount namespace")
    mount = 'mount -t tmpfs -o size=480m tmpfs "$1" && fallocate -l 400M "$1/other"'
    mount += ' && exec "$2" -c "$3" "$1"'
    command = [*unshare, "sh", "-c", mount, "-", tmp_path, sys.executable, FILL]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.stdout.split() == ["DatabaseFull", "newest"], ran.stderr
