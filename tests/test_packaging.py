"""goldgate as people install it, run outside the checkout."""

import ast
import json
import os
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import httpx
import pytest
import regex
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from goldgate.api.crds import definitions
from goldgate.api.meta import API_VERSION
from goldgate.controller.jobs.child_process import ChildProcess, free_ports
from local.cluster import running_cluster
from tests.support.cluster import wait_for
from tests.support.endpoint import FakeEndpoint

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, uncommitted changes included, as a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    for name in names.split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    settings = ["user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false"]
    git = ["git", *(part for setting in settings for part in ("-c", setting))]
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Snapshot"]):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git URL"])
def installed(request, repository, tmp_path_factory):
    """A fresh environment. It borrows this one's dependencies, but not its editable goldgate."""
    prefix = tmp_path_factory.mktemp("installed")
    if request.param == "wheel":
        # By way of the source distribution, as for a release.
        run(sys.executable, "-m", "build", "--no-isolation", "-o", prefix, repository, cwd=prefix)
        (source,) = prefix.glob("*.whl")
    else:
        source = f"git+{repository.as_uri()}"
    venv.create(prefix, symlinks=True)
    (packages,) = prefix.glob("lib/python*/site-packages")
    # A folder named in a .pth file is searched, but its own .pth files are not read.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(prefix / "bin/python", "-m", "pip", "install", "--no-compile", *offline, source, cwd=prefix)
    return prefix


@pytest.fixture(scope="module")
def empty_cluster(tmp_path_factory):
    """Not the shared one, where this operator would take up other tests' rollouts."""
    with running_cluster(tmp_path_factory.mktemp("cluster"), definitions()) as cluster:
        yield cluster


def brought_by(requirements):
    """The distributions that installing these requirements brings, by name."""
    found, pending = set(), [(text, "") for text in requirements]
    while pending:
        text, extra = pending.pop()
        wanted = Requirement(text)
        if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
            continue
        name = canonicalize_name(wanted.name)
        for part in {"", *wanted.extras}:
            if (name, part) not in found:
                found.add((name, part))
                pending += [(more, part) for more in metadata.requires(name) or []]
    return {name for name, _ in found}


def imported_at_top(source):
    for node in ast.parse(source.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_an_install_without_extras_has_what_the_modules_import():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    brought = brought_by(project["dependencies"])
    available = {"goldgate", "goldgate_scorers", *sys.stdlib_module_names} | {
        module
        for module, providers in metadata.packages_distributions().items()
        if brought & set(map(canonicalize_name, providers))
    }
    missing = {
        module: source.name
        for root in ("operator", "scorers")
        for source in (CHECKOUT / root).rglob("*.py")
        # That engine is an extra.
        if source.parent.name != "transformers"
        for module in imported_at_top(source)
        if module not in available
    }
    assert missing == {}, "add these to the dependencies in pyproject.toml"


def test_the_install_is_complete_and_cannot_see_the_checkout(installed, repository):
    code = "import goldgate, json, sys; print(json.dumps([goldgate.__file__, sys.path]))"
    module, paths = json.loads(run(installed / "bin/python", "-c", code, cwd=installed))
    packages = Path(module).parents[1]
    assert packages.is_relative_to(installed)
    assert not {str(CHECKOUT / "operator"), str(CHECKOUT / "scorers")} & set(paths)
    for root in (repository / "operator", repository / "scorers"):
        sources = [path.relative_to(root) for path in root.rglob("*") if path.is_file()]
        assert [source for source in sources if not (packages / source).exists()] == []
    assert "check" in run(installed / "bin/kubectl-goldgate", "--help", cwd=installed)


def test_check_gives_a_verdict(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cases = [
        {"id": f"case-{n}", "input": f"{n}?", "expected": {"output": "Yes."}} for n in range(40)
    ]
    spec = {"cases": [{"inline": cases}], "graders": [{"type": "exact"}], "trials": 1}
    suite = {
        "apiVersion": API_VERSION,
        "kind": "EvalSuite",
        "metadata": {"name": "a"},
        "spec": spec,
    }
    (tmp_path / "suite.yaml").write_text(yaml.safe_dump(suite))
    with FakeEndpoint({"new": lambda _: "Yes.", "old": lambda _: "No."}) as endpoint:
        output = run(
            *(installed / "bin/goldgate", "check", "--suite", "suite.yaml", "-o", "json"),
            *("--candidate", "new", "--baseline", "old", "--endpoint", endpoint.url),
            cwd=tmp_path,
        )
    result = json.loads(output)
    assert (result["verdict"], result["candidate"]["score"], result["baseline"]["score"]) == (
        "Pass",
        1,
        0,
    )


@pytest.mark.cluster
def test_the_operator_becomes_ready(installed, empty_cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    operator = ChildProcess(
        [
            installed / "bin/goldgate",
            "operator",
            "--listen",
            address,
            "--database-url",
            "sqlite:///audit.db",
        ],
        env=empty_cluster.environment,
        log=tmp_path / "operator.log",
        grace=20,
    )

    def readiness():
        assert operator.alive, operator.kill()
        try:
            return httpx.get(f"http://{address}/readyz", trust_env=False).status_code
        except httpx.TransportError as error:
            return error

    try:
        wait_for(readiness, lambda answer: answer == 200)
    finally:
        operator.kill()
    assert (tmp_path / "audit.db").exists()


def test_no_pattern_meets_the_possessive_bug_of_early_python_3_11():
    """Before 3.11.5, as in Debian 12, `(?:ab)*+` keeps half a failed turn. `(?>ab)*+` does not."""
    plain_group = regex.compile(
        r"\(\?:(?<inside>(?:\\.|\[(?:\\.|[^]\\])*+\]|[^()[\\]|\((?&inside)\))*+)\)[*+?]\+"
    )
    assert plain_group.search(r"(?:a(b)[(])*+")
    found = [
        f"{source.name}: {line.strip()}"
        for root in ("operator", "scorers")
        for source in (CHECKOUT / root).rglob("*.py")
        for line in source.read_text(encoding="utf-8").splitlines()
        if plain_group.search(line)
    ]
    assert found == []


@pytest.mark.model
@pytest.mark.parametrize("installed", ["wheel"], indirect=True)
def test_a_notebook_and_a_trainer_run_from_the_wheel(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shutil.copy(CHECKOUT / "examples/notebook/check.ipynb", tmp_path)
    for name in ("library/test_trainer.py", "support/tiny_models.py"):
        (tmp_path / "tests" / name).parent.mkdir(parents=True)
        shutil.copy(CHECKOUT / "tests" / name, tmp_path / "tests" / name)
    script = """
import sys, goldgate, nbclient, nbformat, pathlib
notebook = nbformat.read("check.ipynb", 4)
notebook.cells.append(nbformat.v4.new_code_cell("goldgate.__file__"))
nbclient.execute(notebook)
*_, checked, where = (cell.outputs[-1].data for cell in notebook.cells[1:])
assert "Pass" in checked["text/markdown"]
assert sys.prefix in where["text/plain"] and sys.prefix in goldgate.__file__

from tests.library.test_trainer import SUITE, make_base, trainer
gate = goldgate.GateCallback(SUITE)
trainer(make_base(pathlib.Path("base").resolve(), words=["yes"]), [gate]).train()
assert gate.check(policy={"minSignal": 0}).decision.candidate.mean > 0.9
"""
    run(installed / "bin/python", "-c", script, cwd=tmp_path)
