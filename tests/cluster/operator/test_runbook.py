"""The commands of docs/runbook.md, as they are written there, on real adapters."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.cluster.operator.test_commands import guarded  # noqa: F401
from tests.cluster.operator.test_memory import make_anew
from tests.support.cluster import deployment
from tests.support.operator import config_map

ROOT = Path(__file__).parents[3]
IN_THE_OPERATORS_POD = r"kubectl -n goldgate exec (-i )?deployment/goldgate -- "
RESTART = r"kubectl -n goldgate rollout \w+ deployment/goldgate\n"


class Reader:
    """Follows the page from top to bottom, in a Git repository."""

    def __init__(self, team, folder):
        page = (ROOT / "docs/runbook.md").read_text()
        self.blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
        self.team, self.folder = team, folder
        programs = [Path(sys.executable).parent, team.cluster.programs, os.environ["PATH"]]
        self.environment = os.environ | {
            "PATH": os.pathsep.join(map(str, programs)),
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        self.run("git init; git config user.name test; git config user.email test@example.com")

    def run(self, script):
        script = script.replace("-n support", f"-n {self.team.namespace}")
        # There is no pod: the operator is a process, and its volume a folder.
        script = re.sub(f"{IN_THE_OPERATORS_POD}|{RESTART}", "", script)
        script = script.replace("/data/", f"{self.team.operator.log.parent}/")
        pod = {"GOLDGATE_DATABASE_URL": self.team.operator.database_url}
        result = subprocess.run(
            ["bash", "-ec", script],
            cwd=self.folder,
            env=self.environment | (pod if "database carry" in script else {}),
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
        )
        assert result.returncode == 0, f"{script}\n{result.stdout}\n{result.stderr}"
        print(script, result.stdout, result.stderr)
        return result.stdout

    def follow(self, words):
        """The next block, which must have these words."""
        block = self.blocks.pop(0)
        assert words in block
        self.run(block)
        return block

    def propose(self, adapter):
        file = self.folder / "support-gate/rollout.yaml"
        rollout = yaml.safe_load(file.read_text())
        rollout["spec"]["candidate"]["uri"] = str(adapter)
        file.write_text(yaml.safe_dump(rollout))


def write_serving(folder, adapters, *, opted_in):
    """A server that loads what `goldgate fetch` has brought from a shared volume."""
    annotations = {"rollout.goldgate.dev/support": "support"} if opted_in else {}
    server = deployment("support", annotations=annotations)
    fetch = {
        "name": "fetch",
        "image": "goldgate:0.1.0",
        "command": ["goldgate", "fetch", "$(ADAPTER)", "/serving/adapter"],
        "envFrom": [{"configMapRef": {"name": "initial"}}],
        "volumeMounts": [{"name": "adapters", "mountPath": str(adapters)}],
    }
    server["spec"]["template"]["spec"] |= {
        "initContainers": [fetch],
        "volumes": [{"name": "adapters", "persistentVolumeClaim": {"claimName": "adapters"}}],
    }
    initial = config_map(
        "initial", {"ADAPTER": str(adapters / "v1"), "BASE": str(adapters.with_name("base"))}
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "all.yaml").write_text(yaml.safe_dump_all([initial, server]))
    (folder / "kustomization.yaml").write_text("resources: [all.yaml]")


def served(team):
    """The adapter that goldgate has written, if any."""
    [fetch] = team.get("Deployment")["spec"]["template"]["spec"]["initContainers"]
    values = [entry["value"] for entry in fetch.get("env", [])]
    return Path(values[0].partition("#")[0]).name if values else None


def baseline(team):
    return Path(team.get("AdapterRollout")["status"]["baseline"]["uri"]).name


def lose_the_cluster(team, new_operator, ray):
    team.operator.stop()
    team.operator.stop_jobs()
    make_anew(team)
    team.operator = new_operator(ray).start()


@pytest.mark.model
@pytest.mark.usefixtures("guarded")
def test_the_runbook_adopts_releases_hotfixes_reverts_and_recovers(
    new_team, new_operator, ray_head, tmp_path
):
    from tests.support.tiny_models import make_adapter, make_base

    base = make_base(tmp_path / "base", words=["yes", "no"])
    adapters, repository = tmp_path / "adapters", tmp_path / "repository"
    make_adapter(adapters / "v1", base, says="no")
    make_adapter(adapters / "v2", base, says="yes")
    make_adapter(adapters / "hotfix", base, seed=2)
    write_serving(repository / "serving", adapters, opted_in=False)
    rows = "".join(f"Question {n}?,yes\n" for n in range(20))
    (repository / "golden.csv").write_text(f"input,output\n{rows}")
    team = new_team()
    reader = Reader(team, repository)
    reader.run("kubectl -n support apply --server-side -k serving")
    pods = team.get("Deployment")["spec"]["template"]

    reader.follow("goldgate init")
    with (repository / "support-gate/suite.yaml").open("a") as suite:
        suite.write("  agent: {sampling: {temperature: 0, maxTokens: 4}}\n")
    reader.follow("annotate")
    write_serving(repository / "serving", adapters, opted_in=True)
    assert (team.get("Deployment")["spec"]["template"], baseline(team)) == (pods, "v1")

    reader.propose(adapters / "v2")
    reader.follow("Release v2")
    reader.follow("baseline export")
    assert (served(team), baseline(team)) == ("v2", "v2")

    reader.propose(adapters / "hotfix")
    reader.follow("override")
    assert (served(team), baseline(team)) == ("hotfix", "v2")

    reader.follow("git revert")
    assert (served(team), baseline(team)) == ("v2", "v2")
    rollback = reader.blocks.pop(0)

    reader.follow("VACUUM INTO")
    history = [row.hash for row in team.audit()]
    lose_the_cluster(team, new_operator, ray_head)
    restore = reader.follow("backup.backup(live)")
    team.operator.stop()
    team.operator.start()
    reader.follow("database carry")
    reader.follow("audit verify")
    assert (served(team), baseline(team)) == ("v2", "v2")
    assert [row.hash for row in team.audit()][: len(history)] == history
    with pytest.raises(AssertionError, match=r"of its own, which was left alone\n"):
        reader.run(restore)

    # The earlier releases came with the database.
    reader.run(rollback)
    team.settles("RolledBack")
    assert (served(team), baseline(team)) == ("v1", "v1")

    lose_the_cluster(team, new_operator, ray_head)
    reader.follow("baseline import")
    assert (served(team), baseline(team)) == ("v2", "v2")
    assert reader.blocks == []
