"""Formats the report of `omnistage status` as text: the stages, the bottleneck, the pods, the conditions."""

from collections.abc import Iterable, Iterator, Sequence

from omnistage import tables
from omnistage_api import Json

_Row = dict[str, str]

_EMPTY = "-"
_NOTABLE_WAIT_SECONDS = 0.1


def render(report: Json) -> str:
    warnings = [f"Warning: {warning}" for warning in report["warnings"]]
    sections = [
        _heading(report),
        list(_scheduling_lines(report)),
        _table(("STAGE", "FED BY", "GIVES", "READY", "SCALING"), _stage_rows(report)),
        list(_bottleneck_lines(report)),
        _table(("POD", "RUNS", "STATE", "RESTARTS", "NODE", "DEVICES"), _pod_rows(report)),
        _table(("CONDITION", "STATUS", "REASON", "MESSAGE"), _condition_rows(report)),
        [*warnings, *report["notes"]],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _heading(report: Json) -> list[str]:
    facts = [condition["reason"] for condition in report["conditions"] if condition["type"] == "Ready"]
    if report["runtime"]:
        facts.append(report["runtime"])
    if report["revision"]:
        facts.append(f"revision {report['revision']}")
    title = f"{report['namespace']}/{report['name']}"
    if facts:
        title += f": {', '.join(facts)}"
    return [title, report["url"]] if report["url"] else [title]


def _scheduling_lines(report: Json) -> Iterator[str]:
    if preemption := report["preemption"]:
        subject = "Preempted" if preemption["scope"] == "Pipeline" else "Surplus replicas preempted"
        yield f"{subject} at {preemption['time']}. {preemption['message']}"
    if queue := report["queue"]:
        yield f"Number {queue['position']} in the queue, since {queue['since']}. {queue['message']}"


def _stage_rows(report: Json) -> Iterator[_Row]:
    """Yield a row for each stage. Cells are counted and measured as a whole, in one more row."""
    omni_stages = {entry["name"]: entry for entry in report["omniStages"]}
    runs_cells = report["runtime"] == "vllm-omni"
    for stage in report["stages"]:
        inputs = ", ".join(_input_name(edge, report) for edge in stage["inputs"])
        row = {"STAGE": stage["name"], "FED BY": inputs or "gateway", "GIVES": stage["output"] or _EMPTY}
        if not runs_cells:
            row |= _replica_columns(omni_stages.get(stage["omniStage"]), report)
            row |= _load_columns(stage["load"])
        yield row
    if runs_cells:
        omni_stage = next(iter(omni_stages.values()), None)
        yield (
            {"STAGE": "(the cells)"}
            | _replica_columns(omni_stage, report)
            | _load_columns(report["cellLoad"])
        )


def _input_name(edge: Json, report: Json) -> str:
    name: str = report["stages"][edge["from"]]["name"]
    return f"{name} ({edge['connector'].removesuffix('Connector')})" if edge["connector"] else name


def _replica_columns(omni_stage: Json | None, report: Json) -> _Row:
    if not omni_stage:
        return {"READY": _EMPTY, "SCALING": _EMPTY}
    autoscaling = omni_stage["autoscaling"]
    if report["suspended"]:
        ready = "suspended"
    elif autoscaling and autoscaling["minReplicas"] == 0 and omni_stage["replicas"] == 0:
        ready = "asleep"
    else:
        ready = f"{omni_stage['readyReplicas']}/{omni_stage['replicas']}"

    if hpa := omni_stage["horizontalPodAutoscaler"]:
        scaling = f"HPA {hpa}"
    elif autoscaling:
        scaling = f"{autoscaling['minReplicas']} to {autoscaling['maxReplicas']}"
    else:
        scaling = _EMPTY
    return {"READY": ready, "SCALING": scaling}


def _load_columns(load: Json | None) -> _Row:
    if not load:
        return {}
    return {
        "BUSY": f"{load['busy']:.0%}",
        "OPEN": f"{load['open']:.0f}",
        "REQ/S": f"{load['requestsPerSecond']:.1f}",
        "WAIT": f"{load['waitSeconds']:.1f} s",
        "REFUSED": f"{load['refused']:.0%}",
        "LATE": f"{load['late']:.0%}",
    }


def _bottleneck_lines(report: Json) -> Iterator[str]:
    loads = {stage["name"]: stage["load"] for stage in report["stages"] if stage["load"]}
    if report["cellLoad"]:
        loads["the cell"] = report["cellLoad"]
    if bottleneck := report["bottleneck"]:
        yield f"The bottleneck is {bottleneck['stage']}: {bottleneck['why']}."
    elif loads:
        yield "There is no bottleneck among the stages that reported their load."
    for name, load in loads.items():
        if load["heldUp"] and load["waitSeconds"] >= _NOTABLE_WAIT_SECONDS:
            yield (
                f"The queue of {name} waits on an upstream stage, a downstream stage or its clients; "
                "more replicas would not help."
            )


def _pod_rows(report: Json) -> Iterator[_Row]:
    for pod in (*report["pods"], *report["gateways"]):
        yield {
            "POD": pod["name"],
            "RUNS": _pod_contents(pod, report),
            "STATE": pod["state"],
            "RESTARTS": str(pod["restarts"]),
            "NODE": pod["node"] or _EMPTY,
            "DEVICES": f"{pod['devices']} {pod['platform']}" if pod.get("devices") else _EMPTY,
        }


def _pod_contents(pod: Json, report: Json) -> str:
    """Return the names of what a pod runs.

    The report has stage names only for the served revision, so a pod of another revision shows its label.
    """
    label: str = pod.get("stage", "gateway")
    if report["revision"] not in (None, pod["revision"]):
        return f"{label} of {pod['revision']}"
    stage_names = {stage["id"]: stage["name"] for stage in report["stages"]}
    if "stageIds" in pod and stage_names.keys() >= set(pod["stageIds"]):
        return "+".join(stage_names[stage_id] for stage_id in pod["stageIds"])
    return label


def _condition_rows(report: Json) -> Iterator[_Row]:
    """Yield the rows of the conditions. A message that several of them share is shown once."""
    shown_messages = set()
    for condition in report["conditions"]:
        message = condition["message"]
        first_line, *other_lines = ["As above."] if message in shown_messages else message.split("\n")
        shown_messages.add(message)
        yield {
            "CONDITION": condition["type"],
            "STATUS": condition["status"],
            "REASON": condition["reason"],
            "MESSAGE": first_line,
        }
        for line in other_lines:
            yield {"MESSAGE": line}


def _table(headings: Sequence[str], rows: Iterable[_Row]) -> list[str]:
    """Return the lines of a table. Any other column that a row has comes after `headings`."""
    rows = list(rows)
    columns = dict.fromkeys(headings)
    for row in rows:
        columns |= dict.fromkeys(row)
    return tables.lines(list(columns), [[row.get(column, "") for column in columns] for row in rows])
