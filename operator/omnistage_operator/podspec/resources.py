"""Fills in the requests and limits that a pod's templates left unset, within the rules of its namespace.

What the user wrote is never changed. The pod's main container gets a limit only if it adapts to one, or
where a LimitRange or a ResourceQuota forces one. That limit is large enough to run in, if the LimitRange
allows that. Every default of a LimitRange is written into the pod, so that placement counts what the API
server will store.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.capacity import admission, amounts
from omnistage_operator.capacity.admission import LimitRule, NamespaceRules
from omnistage_operator.podspec import common, estimates
from omnistage_operator.podspec.estimates import ResourceEstimate

_OUTCOMES = {"memory": "killed", "ephemeral-storage": "evicted"}
# Less is a mistaken unit, such as `512m` for `512Mi`.
_LEAST_LIMIT = amounts.UNIT << 20
_UNBOUNDED = 1 << 80


class SizedPod(NamedTuple):
    """A pod with its resources filled in, and what its namespace's rules mean for it."""

    pod: Json
    rejections: list[str]
    """Sentences on why the API server would reject it, or why it could not run within what is allowed."""
    warnings: list[str]
    """Clauses on the limits that it was given and may exceed. Each reads on from the pod's name."""


def fill_in(pod: Json, main: str, needs: Mapping[str, ResourceEstimate], rules: NamespaceRules) -> SizedPod:
    """Return the pod with defaults for all its containers. The one named `main` has these `needs`."""
    spec = pod["spec"]
    written = common.container(pod, main)
    others = [_with_defaults(each, rules) for each in _concurrent(spec) if each is not written]
    container = written
    for name, need in needs.items():
        if need.optional and not rules.limit_rules_for(name):
            continue
        # Resources that are set for the whole pod bound its containers, and stand for their requests.
        if name not in admission.requests_and_limits(spec)[0]:
            forced = need.adapts or f"limits.{name}" in rules.required_by_quotas(spec)
            container = _with_need(
                container, name, need, _bounds(rules.limit_rules_for(name), others), forced
            )
    container = _with_defaults(container, rules)
    filled = {each["name"]: each for each in (*others, container)}
    layer = {"containers": [filled[each["name"]] for each in spec["containers"]]}
    if starters := spec.get("initContainers"):
        layer["initContainers"] = [
            filled.get(each["name"]) or _with_defaults(_like(each, container), rules) for each in starters
        ]
    spec = spec | layer
    imposed = _imposed_limits(written, container)
    rejections = [*rules.rejections(spec), *_too_small(main, imposed, needs, rules)]
    warnings = [*_warnings(imposed, spec, needs, rules), *_own_limits_too_small(written, needs)]
    return SizedPod(pod | {"spec": spec}, rejections, warnings)


class _Bounds(NamedTuple):
    """What all of a namespace's LimitRanges leave to one container, of one resource."""

    minimum: int
    maximum: int | None
    max_ratio: int | None
    default_limit: int | None


def _bounds(rules: Sequence[LimitRule], others: Sequence[Json]) -> _Bounds:
    maxima = []
    for rule in rules:
        if rule.maximum is not None:
            sharing = others if rule.scope == "Pod" else ()
            taken = sum(
                amounts.pod_total({"containers": [each]}, "limits")[rule.resource] for each in sharing
            )
            maxima.append(max(rule.maximum - taken, 1))
    return _Bounds(
        minimum=max((rule.minimum or 0 for rule in rules), default=0),
        maximum=min(maxima, default=None),
        max_ratio=min((rule.max_ratio for rule in rules if rule.max_ratio), default=None),
        default_limit=next((rule.default_limit for rule in rules if rule.default_limit), None),
    )


def _with_need(container: Json, name: str, need: ResourceEstimate, bounds: _Bounds, forced: bool) -> Json:
    """Return the container with a request for the resource, and a limit if it is `forced` or bounded."""
    requests, limits = admission.requests_and_limits(container)
    if name in limits:
        return container
    if name in requests:
        request = requests[name]
        # A default limit that covers the user's own request is what both they and the administrator expect.
        covered = (bounds.default_limit or 0) >= max(request, 1)
        limit = 0 if covered else max(2 * request, need.limit if name == "cpu" or need.adapts else need.least)
    else:
        request = _default_request(name, need, bounds)
        container = _with(container, "requests", name, request)
        limit = need.limit
    if not (forced or bounds.maximum or bounds.max_ratio or bounds.default_limit):
        return container
    limit = min(max(limit, bounds.default_limit or 0), bounds.maximum or _UNBOUNDED)
    if bounds.max_ratio:
        whole = 1 if name == "cpu" else amounts.UNIT
        limit = min(limit, request * bounds.max_ratio // amounts.UNIT // whole * whole)
    return _with(container, "limits", name, max(limit, request))


def _default_request(name: str, need: ResourceEstimate, bounds: _Bounds) -> int:
    """Where the limit is tied to the request, ask for enough to be allowed the limit that is needed."""
    maximum = bounds.maximum or _UNBOUNDED
    for_limit = 0
    if bounds.max_ratio:
        for_limit = estimates.rounded_fraction(
            name, min(need.limit, maximum), amounts.UNIT / bounds.max_ratio
        )
    return min(max(need.request, bounds.minimum, for_limit), maximum)


def _with_defaults(container: Json, rules: NamespaceRules) -> Json:
    """Return the container with what the API server would add from the LimitRanges."""
    for rule in rules.limit_rules:
        requests, limits = admission.requests_and_limits(container)
        if rule.default_request and rule.resource not in requests:
            container = _with(container, "requests", rule.resource, rule.default_request)
        if rule.default_limit and rule.resource not in limits:
            container = _with(container, "limits", rule.resource, rule.default_limit)
    return container


def _with(container: Json, side: str, name: str, amount: int) -> Json:
    return common.merge_layers([container, {"resources": {side: {name: amounts.format_exact(name, amount)}}}])


def _concurrent(spec: Json) -> list[Json]:
    """Return the containers that run side by side: all but the init containers that are not sidecars."""
    sidecars = (each for each in spec.get("initContainers") or [] if each.get("restartPolicy") == "Always")
    return [*spec["containers"], *sidecars]


def _like(starter: Json, main: Json) -> Json:
    """Give an init container with no resources those of the main one. The pod needs no more for that."""
    if starter.get("resources"):
        return starter
    resources = {
        side: {name: amount for name, amount in given.items() if name in amounts.STANDARD}
        for side, given in main["resources"].items()
        if side in ("requests", "limits")
    }
    return starter | {"resources": resources}


def _imposed_limits(written: Json, filled: Json) -> dict[str, int]:
    """Return the limits that the user did not write, of the resources whose excess ends a container."""
    own = admission.requests_and_limits(written)[1]
    limits = admission.requests_and_limits(filled)[1]
    return {name: limits[name] for name in _OUTCOMES if name in limits and name not in own}


def _too_small(
    main: str, imposed: Mapping[str, int], needs: Mapping[str, ResourceEstimate], rules: NamespaceRules
) -> Iterator[str]:
    for name, limit in imposed.items():
        if name in needs and limit < needs[name].least and rules.limit_rules_for(name):
            yield (
                f"The LimitRange {_strictest(rules.limit_rules_for(name))} allows the container {main} "
                f"{amounts.format_exact(name, limit)} of {name}, "
                f"and the weights alone take {amounts.format_rounded(name, needs[name].least)}."
            )


def _own_limits_too_small(written: Json, needs: Mapping[str, ResourceEstimate]) -> Iterator[str]:
    """The size of the weights is an estimate, so the user's own limit is not rejected for it."""
    for name, limit in admission.requests_and_limits(written)[1].items():
        least = max(needs[name].least, _LEAST_LIMIT) if name in _OUTCOMES and name in needs else 0
        if limit < least:
            yield (
                f"has a limit of {written['resources']['limits'][name]} of {name}, and needs at least "
                f"{amounts.format_rounded(name, least)}, so it will be {_OUTCOMES[name]}. "
                "Raise its resources.limits."
            )


def _warnings(
    imposed: Mapping[str, int], spec: Json, needs: Mapping[str, ResourceEstimate], rules: NamespaceRules
) -> Iterator[str]:
    for name, limit in imposed.items():
        if name in needs and limit < needs[name].limit:
            if rules.limit_rules_for(name):
                source = f"LimitRange {_strictest(rules.limit_rules_for(name))}"
            else:
                source = f"ResourceQuota {rules.required_by_quotas(spec)[f'limits.{name}']}"
            outcome = (
                "rejects what does not fit" if needs[name].adapts else f"is {_OUTCOMES[name]} if it uses more"
            )
            yield (
                f"has a limit of {amounts.format_exact(name, limit)} of {name} because of the {source}, and "
                f"{outcome}. Set its resources.limits, or have that bound raised."
            )


def _strictest(rules: Sequence[LimitRule]) -> str:
    return min(rules, key=lambda rule: (rule.maximum or _UNBOUNDED, rule.max_ratio or _UNBOUNDED)).limit_range
