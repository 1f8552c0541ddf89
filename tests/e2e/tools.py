"""kubectl, helm and goldgate, pointed at the cluster that scripts/e2e chose."""

import json
import os
import subprocess
import sys

from local.programs import helm as helm_program
from local.programs import install_programs
from tests.support.operator import resource

CONTEXT = os.environ["E2E_CONTEXT"]
OPERATOR_IMAGE = os.environ["E2E_OPERATOR_IMAGE"]
RUNNER_IMAGE = os.environ["E2E_RUNNER_IMAGE"]
TEAM = "support"
WEIGHTS = f"http://weights.{TEAM}.svc:8000"


def run(*command, input=None, code=0):
    result = subprocess.run(
        list(map(str, command)), input=input, capture_output=True, text=True, check=False
    )
    assert code in (None, result.returncode), result.stdout + result.stderr
    return result.stdout + (result.stderr if result.returncode else "")


def kubectl(*arguments, namespace=TEAM, **options):
    program = install_programs() / "kubectl"
    return run(program, "--context", CONTEXT, "-n", namespace, *arguments, **options)


def helm(*arguments, namespace=TEAM):
    return run(helm_program(), "--kube-context", CONTEXT, "-n", namespace, *arguments)


def goldgate(*arguments, code=0):
    where = ("--context", CONTEXT, "-n", TEAM, "-o", "json")
    output = run(sys.executable, "-m", "goldgate", *arguments, *where, code=code)
    return json.JSONDecoder().raw_decode(output)[0]


def get(*what, namespace=TEAM):
    return json.loads(kubectl("get", *what, "-o", "json", namespace=namespace))


def apply(*manifests):
    everything = {"apiVersion": "v1", "kind": "List", "items": manifests}
    kubectl("apply", "--server-side", "-f", "-", input=json.dumps(everything))


def image_values(key, image):
    repository, _, tag = image.rpartition(":")
    return [f"--set-string={key}.repository={repository}", f"--set-string={key}.tag={tag}"]


def support_suite():
    cases = [
        {
            "id": f"order-{n}",
            "input": f"Where is order {n}?",
            "expected": {"output": "Shipped", "alternativeOutputs": ["Soon"] * (n % 2)},
        }
        for n in range(24)
    ]
    suite = {
        "cases": [{"inline": cases}],
        "agent": {"sampling": {"temperature": 0, "maxTokens": 4}},
        "graders": [{"type": "exact"}],
    }
    return resource("EvalSuite", "support", suite)
