"""The chart's monitoring objects, and the queries in them."""

import functools
import json
import re

import yaml

from hack import paths, sandbox
from tests.support.objects import CHART

NO_CLUSTER = sandbox.Cluster(paths.BUILD / "no-kubeconfig")
ALL = {"podMonitors": True, "alerts": True, "dashboard": True, "labels": {"release": "stack"}}


def render(values, chart=CHART):
    arguments = "template", chart, "--namespace=omnistage", "--values=-"
    return list(yaml.safe_load_all(NO_CLUSTER.helm(*arguments, input=json.dumps(values)).stdout))


@functools.cache
def _everything():
    return render({"monitoring": ALL})


def objects(kind):
    return [body for body in _everything() if body["kind"] == kind]


def rules():
    (body,) = objects("PrometheusRule")
    return body["spec"]


def alerts():
    return {rule["alert"]: rule for group in rules()["groups"] for rule in group["rules"]}


def dashboard():
    (body,) = (each for each in objects("ConfigMap") if "grafana_dashboard" in each["metadata"]["labels"])
    return json.loads(body["data"]["omnistage.json"])


def targets():
    """Each of the dashboard's queries, with its legend."""
    panels = dashboard()["panels"]
    return [(each["expr"], each["legendFormat"]) for panel in panels for each in panel.get("targets", [])]


def selectors(query):
    return re.findall(r"\b(omnistage_\w+)(\{.*?\})?", query)


def labels(query):
    """Those that it groups or selects by."""
    grouped = ",".join(re.findall(r"\bby \((.*?)\)", query))
    return {*re.findall(r"\w+", grouped), *re.findall(r'(\w+)(?:=~?|!=|!~)"', query)}
