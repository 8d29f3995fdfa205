"""The API server's admission rules for pods in one namespace, read from the objects that configure them.

Pods are built to meet these rules, so that `plan` and the operator agree with the API server. Of a
LimitRange, only CPU, memory and ephemeral storage are read.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from omnistage_api import Json
from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.amounts import Amounts
from omnistage_operator.capacity.quotas import Quota, QuotaCharge

KINDS = ("LimitRange", "Namespace", "ResourceQuota")
"""The kinds that decide a namespace's `NamespaceRules`."""

_USER_RANGE = "openshift.io/sa.scc.uid-range"
_GROUP_RANGE = "openshift.io/sa.scc.supplemental-groups"
# OpenShift writes a range as START/SIZE or as START-END.
_RANGE_START = re.compile(r"([0-9]{1,10})[/-][0-9]")
# A quota that counts one of these rejects a container that does not set it.
_REQUIRED_BY_QUOTAS = ("requests.cpu", "requests.memory", "limits.cpu", "limits.memory")
_LIMIT_FIELDS = ("min", "max", "maxLimitRequestRatio", "default", "defaultRequest")


class LimitRule(NamedTuple):
    """The constraints and defaults of one LimitRange for one resource, in thousandths of a unit."""

    limit_range: str
    scope: str
    """`Container` or `Pod`."""
    resource: str
    minimum: int | None
    maximum: int | None
    max_ratio: int | None
    default_limit: int | None
    default_request: int | None

    def violation(self, request: int | None, limit: int | None) -> str | None:
        """Return the constraint that these amounts violate, as a clause after the LimitRange's name."""
        name = self.resource
        if self.minimum is not None and (request or 0) < self.minimum:
            return f"requires a request of at least {amounts.format_exact(name, self.minimum)} of {name}"
        if self.maximum is not None and (limit is None or max(request or 0, limit) > self.maximum):
            return f"allows at most {amounts.format_exact(name, self.maximum)} of {name}"
        if self.max_ratio is None:
            return None
        if not (request and limit) or limit * amounts.UNIT > request * self.max_ratio:
            return f"requires a {name} limit of at most {self.max_ratio / amounts.UNIT:g} times the request"
        return None


class AssignedIds(NamedTuple):
    """The first user and group of the ranges that OpenShift gives a namespace, which pods get by default."""

    user: int
    fs_group: int


class NamespaceRules(NamedTuple):
    """The admission rules of one namespace. The default value is a namespace with no rules."""

    limit_rules: tuple[LimitRule, ...] = ()
    quotas: tuple[Quota, ...] = ()
    """The ResourceQuotas, with only the resources that every container must set, and without their usage."""
    ids: AssignedIds | None = None

    def limit_rules_for(self, resource: str) -> list[LimitRule]:
        return [rule for rule in self.limit_rules if rule.resource == resource]

    def required_by_quotas(self, spec: Json) -> dict[str, str]:
        """Return what each container of the pod must set, such as `limits.cpu`, with the quota's name."""
        charge = QuotaCharge(
            namespace="", priority_class=spec.get("priorityClassName"), usage={"requests.cpu": 1}
        )
        covering = [quota for quota in self.quotas if quota.covers(charge)]
        return {key: quota.name for quota in covering for key in quota.remaining}

    def rejections(self, spec: Json) -> Iterator[str]:
        """Yield a sentence for each rule that rejects the pod, whose defaults must have been filled in."""
        # A quota requires nothing of the containers of a pod that has pod-level resources.
        required = {} if spec.get("resources") else self.required_by_quotas(spec)
        limited_resources: set[str] = set()
        for container in containers(spec):
            subject = f"the container {container['name']}"
            requests, limits = requests_and_limits(container)
            limited_resources.update(limits)
            yield from self._limit_violations("Container", subject, requests, limits)
            yield from _quota_violations(required, subject, requests, limits)
            yield from self._default_limit_conflicts(subject, requests, limits)
        total_limits = amounts.pod_total(spec, "limits")
        pod_limits = {name: limit for name, limit in total_limits.items() if name in limited_resources}
        yield from self._limit_violations("Pod", "the pod", amounts.pod_total(spec), pod_limits)

    def _limit_violations(
        self, scope: str, subject: str, requests: Amounts, limits: Amounts
    ) -> Iterator[str]:
        for rule in self.limit_rules:
            if rule.scope != scope:
                continue
            name = rule.resource
            if violation := rule.violation(requests.get(name), limits.get(name)):
                yield (
                    f"The LimitRange {rule.limit_range} {violation} for a {scope.lower()}, "
                    f"and {subject} {_describe_amounts(name, requests, limits)}."
                )

    def _default_limit_conflicts(self, subject: str, requests: Amounts, limits: Amounts) -> Iterator[str]:
        for name, limit in limits.items():
            sources = [rule.limit_range for rule in self.limit_rules_for(name) if rule.default_limit == limit]
            if sources and requests[name] > limit:
                yield (
                    f"The LimitRange {sources[0]} gives a default {name} limit below the request, "
                    f"and {subject} {_describe_amounts(name, requests, limits)}."
                )


def containers(spec: Json) -> list[Json]:
    """Return the containers of a pod spec, followed by its init containers."""
    return [*(spec.get("containers") or []), *(spec.get("initContainers") or [])]


def requests_and_limits(container_or_pod: Json) -> tuple[Counter[str], Counter[str]]:
    """Return the requests and limits in the `resources` field itself.

    As in Kubernetes, a request defaults to the limit.
    """
    resources = container_or_pod.get("resources") or {}
    limits = resources.get("limits") or {}
    requests = limits | (resources.get("requests") or {})
    return amounts.parse(requests), amounts.parse(limits)


def read_limit_range(body: Json) -> list[LimitRule]:
    """Return the rules of a LimitRange, with the defaults that the API server derives when it stores one."""
    rules = []
    for item in (body.get("spec") or {}).get("limits") or []:
        scope = item["type"]
        fields = [amounts.parse(item.get(field)) for field in _LIMIT_FIELDS]
        if scope not in ("Container", "Pod"):
            continue
        for resource in amounts.STANDARD:
            if not any(resource in field for field in fields):
                continue
            minimum, maximum, ratio, limit, request = (field.get(resource) for field in fields)
            if scope == "Container":
                limit = limit or maximum
                request = request or limit or minimum
            name = body["metadata"]["name"]
            rules.append(
                LimitRule(
                    limit_range=name,
                    scope=scope,
                    resource=resource,
                    minimum=minimum,
                    maximum=maximum,
                    max_ratio=ratio,
                    default_limit=limit,
                    default_request=request,
                )
            )
    return rules


def read_namespace(body: Json) -> AssignedIds | None:
    """Return the ids that OpenShift has assigned to a Namespace, or None if it has none."""
    annotations = body["metadata"].get("annotations") or {}
    users = _RANGE_START.match(annotations.get(_USER_RANGE, ""))
    if not users:
        return None
    groups = _RANGE_START.match(annotations.get(_GROUP_RANGE, "")) or users
    return AssignedIds(int(users[1]), int(groups[1]))


def by_namespace(entries: Mapping[str, Mapping[tuple[str, str, str], Any]]) -> dict[str, NamespaceRules]:
    """Return the rules of each namespace that has any.

    `entries` has what was read from each of the `KINDS`, by namespace, name and uid.
    """
    rules: dict[str, NamespaceRules] = defaultdict(NamespaceRules)
    for (_, name, _), ids in entries["Namespace"].items():
        rules[name] = NamespaceRules(ids=ids)
    for (namespace, _, _), limit_rules in sorted(entries["LimitRange"].items()):
        so_far = rules[namespace]
        rules[namespace] = so_far._replace(limit_rules=(*so_far.limit_rules, *limit_rules))
    for (namespace, _, _), quota in sorted(entries["ResourceQuota"].items()):
        if required := {key: 0 for key in _REQUIRED_BY_QUOTAS if key in quota.remaining}:
            so_far = rules[namespace]
            rules[namespace] = so_far._replace(quotas=(*so_far.quotas, quota._replace(remaining=required)))
    return dict(rules)


def _quota_violations(
    required: Mapping[str, str], subject: str, requests: Amounts, limits: Amounts
) -> Iterator[str]:
    for key, quota_name in required.items():
        side, _, resource = key.partition(".")
        if resource not in (limits if side == "limits" else requests):
            yield f"The ResourceQuota {quota_name} requires {key}, which {subject} does not set."


def _describe_amounts(name: str, requests: Amounts, limits: Amounts) -> str:
    request = amounts.format_exact(name, requests[name]) if name in requests else "none"
    limit = f"a limit of {amounts.format_exact(name, limits[name])}" if name in limits else "no limit"
    return f"requests {request} with {limit}"
