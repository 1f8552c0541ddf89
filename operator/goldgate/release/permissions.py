"""Whether a rollout may use the workload, policy, URLs and servers that it and its suite name."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote

from goldgate.api.meta import GROUP, Json
from goldgate.api.models import ModelRef
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import EngineSpec, settings_fingerprint
from goldgate.api.rollout import AdapterRollout, Verify
from goldgate.api.suite import Agent
from goldgate.api.target import GitPlace, GitTarget
from goldgate.gate.calibration import bare_name
from goldgate.release.change import CommitRequest
from goldgate.release.target_state import target_key
from goldgate.targets.pool import Pool
from goldgate_scorers.cases import Case
from goldgate_scorers.errors import InputError
from goldgate_scorers.graders.judge import URL_PATTERN

OPT_IN_PREFIX = f"rollout.{GROUP}/"
_LONGEST_NAME = 63


def under_any(url: str, prefixes: Sequence[str]) -> bool:
    """Whether a URL is under a prefix. https://a.test does not admit https://a.test.evil.test."""
    if ".." in unquote(url).replace("\\", "/").split("/"):
        return False
    return any(re.match(_pattern(prefix), url) for prefix in prefixes)


def shown_url(url: str) -> str:
    """The URL without its user and query, which may hold credentials."""
    return re.split(r"[?#]", re.sub(r"://[^/]*@", "://", url))[0]


def _pattern(prefix: str) -> str:
    """A prefix as a regular expression, in which ://*. stands for any subdomain."""
    pattern = re.escape(prefix).replace(r"://\*\.", r"://[a-z0-9.-]+\.", 1)
    # In a registry, a tag or an alias follows the name.
    ends = "/@:" if re.match(r"models:/.|oci://[^/]+/.", prefix) else "/?#"
    return pattern if prefix.endswith("/") else rf"{pattern}(?:[{ends}]|\Z)"


def opted_in(workload: Json) -> dict[str, str]:
    """The policy that the workload demands of each rollout that it lets in."""
    annotations = workload["metadata"].get("annotations", {})
    return {
        key.removeprefix(OPT_IN_PREFIX): value.strip()
        for key, value in annotations.items()
        if key.startswith(OPT_IN_PREFIX)
    }


def _check_opted_in(rollout: AdapterRollout, workload: Json, target: str) -> None:
    name, spec = rollout.metadata.name, rollout.spec
    policy = spec.policy_ref.name if spec.policy_ref else None
    demanded = opted_in(workload).get(name)
    if len(name) > _LONGEST_NAME:
        message = f"no annotation can name this rollout: shorten it to {_LONGEST_NAME} characters"
        raise Problem(Reason.NOT_OPTED_IN, message)
    if demanded is None:
        raise Problem(
            Reason.NOT_OPTED_IN,
            f'{target} has not opted in: annotate it with {OPT_IN_PREFIX}{name}: "{policy or "*"}"',
        )
    if demanded not in ("*", policy):
        raise Problem(
            Reason.POLICY_NOT_ALLOWED,
            f"{target} demands the policy {demanded!r}: name it in policyRef",
        )


def check_workload(
    rollout: AdapterRollout, workload: Json, siblings: Sequence[AdapterRollout]
) -> None:
    target, entries = rollout.spec.target.title, rollout.spec.target.entries
    _check_opted_in(rollout, workload, target)
    for owner in workload["metadata"].get("ownerReferences", []):
        if owner.get("controller"):
            raise Problem(
                Reason.WORKLOAD_OWNED,
                f"{target} belongs to {owner['kind']} {owner['name']}, whose controller would undo"
                " any patch: gate that if it is of a kind that goldgate knows, or serve from a"
                " workload of your own",
            )
    for sibling in siblings:
        shared = [a for a in entries for b in sibling.spec.target.entries if a.overlaps(b)]
        if shared and _seniority(sibling) < _seniority(rollout):
            raise Problem(
                Reason.FIELD_TAKEN,
                f"the rollout {sibling.metadata.name} already gates {shared[0].field} of {target}:"
                " delete one of the two, or give each a field of its own",
            )


def check_pool(rollout: AdapterRollout, pool: Pool, others: Sequence[AdapterRollout]) -> None:
    """`others` are the rollouts that the pool lets in."""
    title = pool.workload.title
    _check_opted_in(rollout, pool.workload.body, title)
    holders = {each.target for each in pool.own.values()}

    def rank(each: AdapterRollout) -> tuple[object, ...]:
        # An edit of an older rollout must not take over, and unload, what another has released.
        return target_key(each) not in holders, *_seniority(each)

    for other in others:
        if other.spec.target.load_into == pool.load_into and rank(other) < rank(rollout):
            raise Problem(
                Reason.FIELD_TAKEN,
                f"the rollout {other.metadata.name} already loads {pool.load_into.name} into"
                f" {title}: delete one of the two, or give each a loadInto.name of its own",
            )


def _seniority(rollout: AdapterRollout) -> tuple[str, str]:
    return rollout.metadata.creation_timestamp, rollout.metadata.name


def check_restrictions(rollout: AdapterRollout, policy: GatePolicySpec) -> None:
    spec, allowed = rollout.spec, policy.restrictions
    url = spec.replay.engine.url
    has_unserved_prompt = spec.candidate.system is not None and not spec.target.writes_system
    if allowed.suites is not None and spec.suite_ref.name not in allowed.suites:
        cause = f"allows only the suites {', '.join(allowed.suites)}: name one in suiteRef"
    elif url and allowed.engine_urls is not None and not under_any(url, allowed.engine_urls):
        cause = f"does not allow the engine URL {url}: use one of its restrictions.engineUrls"
    elif spec.replay.engine.is_preview and allowed.engine_urls is not None and not allowed.engine:
        cause = "restricts the engine, and allows no preview: give it restrictions.engine"
    elif allowed.engine and settings_fingerprint(allowed.engine) != settings_fingerprint(
        spec.replay.engine
    ):
        cause = "allows one engine only: copy its restrictions.engine to replay.engine"
    elif allowed.set is not None and allowed.set != spec.target.set:
        cause = "allows one target only: copy its restrictions.set to target.set"
    elif unlisted := _unlisted_values(allowed.values, (spec.candidate, spec.baseline)):
        cause = f"does not allow that value of {unlisted[0]}: see its restrictions.values"
    elif allowed.git and not (spec.target.git and spec.target.git.is_at(allowed.git)):
        cause = "allows one place in Git only: copy its restrictions.git to target.git"
    elif spec.target.git and allowed.set is not None and not allowed.git:
        cause = "restricts the target, and allows no commit: give it restrictions.git"
    elif verify_under(policy, spec.verify) != spec.verify:
        cause = "demands a check of the live server: copy its restrictions.verify to verify"
    elif allowed.base_model and allowed.base_model != spec.candidate.base_model:
        cause = "allows one base only: copy its restrictions.baseModel to candidate.baseModel"
    elif has_unserved_prompt and not allowed.allow_system:
        cause = (
            "does not allow a system prompt that is not served: remove candidate.system, write"
            " {system} in target.set, or set restrictions.allowSystem if your application sends it"
        )
    elif spec.baseline and not allowed.allow_baseline:
        cause = "does not let a rollout choose its baseline: remove spec.baseline"
    else:
        return
    raise Problem(Reason.POLICY_RESTRICTION, f"the policy {cause}")


def _unlisted_values(
    allowed: Mapping[str, list[str]] | None, models: Iterable[ModelRef | None]
) -> list[str]:
    return [
        name
        for model in models
        for name, value in ((model and model.values) or {}).items()
        if allowed is not None
        # A bracket is itself, as in a flag's JSON.
        and not any(fnmatchcase(value, each.replace("[", "[[]")) for each in allowed.get(name, ()))
    ]


def verify_under(policy: GatePolicySpec, given: Verify | None) -> Verify | None:
    """The rollout's own `verify`, unless that is weaker than the policy demands."""
    demanded = policy.restrictions.verify
    if not (given and demanded):
        return given or demanded
    # More cases are not stricter: the telling ones come first, and half of all may fail.
    free = {"canary", "timeout_seconds"}
    is_as_strict = (
        given.model_dump(exclude=free) == demanded.model_dump(exclude=free)
        and given.canary >= demanded.canary
        and given.timeout_seconds <= demanded.timeout_seconds
    )
    return given if is_as_strict else demanded


def rivals_in_git(
    namespace: str, request: CommitRequest, rollouts: Sequence[AdapterRollout]
) -> list[tuple[AdapterRollout, GitTarget]]:
    """The other rollouts that commit to the same file, and to the same field or adapter."""
    return [
        (each, target.git)
        for each in rollouts
        if (target := each.spec.target).git
        and target.git.shares_file_with(request.place)
        and each.metadata.deletion_timestamp is None
        and (each.metadata.namespace, target.workload) != (namespace, request.workload)
        and (
            None in (request.item, target.entries[0].item) or request.item == target.entries[0].item
        )
    ]


def check_repository(place: GitPlace, allowed_urls: Sequence[str]) -> None:
    if not under_any(place.url, allowed_urls):
        message = f"the operator's allowedUrls do not cover {place.url}: have it added to them"
        raise Problem(Reason.URL_NOT_ALLOWED, message)


def check_live_parts(case: Case, agent: Agent) -> None:
    if case.user and agent.user is None:
        raise InputError(f"case {case.id}: its user needs a model to play it; give agent.user")
    servers = {server.name for server in agent.tool_servers}
    for call in (*case.setup, *case.expected.state):
        if not servers:
            raise InputError(f"case {case.id}: setup and expected.state need agent.toolServers")
        if call.server and call.server not in servers:
            raise InputError(f"case {case.id}: {call.server} is not among agent.toolServers")


def read_places(options: Iterable[str], agent: Agent) -> dict[str, str]:
    """What --tool-server NAME=COMMAND or NAME=URL says."""
    places, names = {}, [server.name for server in agent.tool_servers]
    for option in options:
        name, _, place = (part.strip() for part in option.partition("="))
        if name not in names or name in places or not place:
            among = ", ".join(names) or "it has none"
            raise InputError(
                "--tool-server takes NAME=COMMAND or NAME=URL, once for each name in the suite's"
                f" agent.toolServers ({among})"
            )
        if is_url(place) and not re.match(URL_PATTERN, place):
            raise InputError(f"--tool-server {name}: give a URL with no password or query")
        places[name] = place
    return places


def check_placed(agent: Agent, given: Collection[str] = ()) -> None:
    """Check that each tool server has a URL, or is among those `given` by --tool-server."""
    for server in agent.tool_servers:
        if server.url is None and server.name not in given:
            raise Problem(
                Reason.TOOL_SERVER_UNREACHABLE,
                f"the tool server {server.name} has no url: give it one or, on the command line,"
                f" pass --tool-server {server.name}=COMMAND",
            )


def is_url(place: str) -> bool:
    return place.startswith(("http://", "https://"))


def placed(agent: Agent, places: Mapping[str, str]) -> Agent:
    """The agent with the URLs that --tool-server gives, as a team's own agent is told them."""
    servers = [
        server.model_copy(update={"url": place}) if is_url(place) else server
        for server in agent.tool_servers
        for place in [places.get(server.name, "")]
    ]
    return agent.model_copy(update={"tool_servers": servers})


def check_user(agent: Agent, candidate: ModelRef) -> None:
    """Check that the candidate does not play its own user, by name and on any server."""
    if agent.user and bare_name(agent.user.model) == bare_name(candidate.source):
        raise Problem(
            Reason.OWN_USER,
            f"the candidate {candidate.name} cannot play its own user: give agent.user another"
            " model",
        )


def live_engine(replayed: EngineSpec, url: str, concurrency: int) -> EngineSpec:
    """An engine that asks a live server as the replay did, but without an agent's extraBody."""
    extra_body = {} if replayed.api == "agent" else replayed.extra_body
    return EngineSpec(type="endpoint", url=url, concurrency=concurrency, extra_body=extra_body)
