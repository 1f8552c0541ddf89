"""The checks that the operator would make of a rollout, made on the manifests around it."""

from collections.abc import Iterator

from goldgate.api.problem import Problem
from goldgate.api.rollout import AdapterRollout
from goldgate.cli.manifests import Found, Manifests, find, namesakes
from goldgate.controller.decide.permissions import check_deployment, check_restrictions
from goldgate.controller.target.slots import find_slots


def rollout_errors(rollout: Found[AdapterRollout], manifests: Manifests) -> Iterator[str]:
    resource, spec = rollout.resource, rollout.resource.spec
    reference = spec.policy_ref
    if reference and (policy := find(manifests.policies, reference.name, rollout.namespace)):
        try:
            check_restrictions(resource, policy.resource.spec)
        except Problem as problem:
            yield f"{rollout.document.place('spec', 'policyRef')}: {problem}"
    deployments = namesakes(manifests.deployments, spec.target.deployment, rollout.namespace)
    # Several are a base and its patches, of which none is the whole truth.
    if len(deployments) != 1:
        return
    [deployment] = deployments
    siblings = [
        other.resource
        for other in manifests.rollouts
        if other.namespace == rollout.namespace
        and other.resource.spec.target.deployment == deployment.name
    ]
    try:
        check_deployment(resource, deployment.resource, siblings)
        for entry in spec.target.set:
            find_slots(deployment.resource["spec"]["template"]["spec"], entry)
    except Problem as problem:
        yield f"{deployment.document.place()}: for AdapterRollout {rollout.name}, {problem}"
    except (KeyError, TypeError, AttributeError) as error:
        yield f"{deployment.document.place()}: not a whole, valid Deployment ({error!r})"


def rollout_warnings(rollout: Found[AdapterRollout], manifests: Manifests) -> Iterator[str]:
    spec, namespace = rollout.resource.spec, rollout.namespace
    missing = "{} is not among the manifests; the rollout stays Pending until it exists"
    if spec.policy_ref and not find(manifests.policies, spec.policy_ref.name, namespace):
        place = rollout.document.place("spec", "policyRef")
        yield f"{place}: {missing.format(f'GatePolicy {spec.policy_ref.name}')}"
    if not (suite := find(manifests.suites, spec.suite_ref.name, namespace)):
        place = rollout.document.place("spec", "suiteRef")
        yield f"{place}: {missing.format(f'EvalSuite {spec.suite_ref.name}')}"
        return
    for position, source in enumerate(suite.resource.spec.cases):
        if source.uri and "://" not in source.uri:
            yield (
                f"{suite.document.place('spec', 'cases', position)}: the operator cannot read the "
                f"path {source.uri}; in a cluster, use a ConfigMap or a URL"
            )
