"""A real Prometheus on loopback, which scrapes pods by the chart's PodMonitors, or is told what it has seen.

`_job` stands in for the Prometheus Operator, and makes of a PodMonitor the relabelings that it would.
"""

import contextlib
import re
import socket
import subprocess
import time

import httpx
import yaml

from hack import paths
from tests.support.observability import chart, remote_write

_POD = "__meta_kubernetes_pod_"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _snake(rules):
    return [{re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in rule.items()} for rule in rules]


def _job(monitor, kubeconfig, addresses):
    spec, name = monitor["spec"], monitor["metadata"]["name"]
    (endpoint,) = spec["podMetricsEndpoints"]
    kept = {
        f"label_{re.sub(r'[^a-z]', '_', key)}": each for key, each in spec["selector"]["matchLabels"].items()
    }
    kept |= {"container_port_name": endpoint["port"]} if "port" in endpoint else {}
    copied = {
        "namespace": "__meta_kubernetes_namespace",
        "pod": f"{_POD}name",
        "container": f"{_POD}container_name",
    }
    where = [f"{_POD}name", f"{_POD}container_port_name"]
    everywhere = spec.get("namespaceSelector", {}).get("any")
    namespaces = {"names": [] if everywhere else [monitor["metadata"]["namespace"]]}
    return {
        "job_name": name,
        "metrics_path": endpoint.get("path", "/metrics"),
        "kubernetes_sd_configs": [
            {"role": "pod", "kubeconfig_file": str(kubeconfig), "namespaces": namespaces}
        ],
        "relabel_configs": [
            *({"action": "keep", "source_labels": [_POD + key], "regex": each} for key, each in kept.items()),
            *({"source_labels": [source], "target_label": label} for label, source in copied.items()),
            *_snake(endpoint.get("relabelings", [])),
            # No pod really runs, so each port leads to the local process that does its work.
            *(
                {
                    "source_labels": where,
                    "regex": pattern,
                    "target_label": "__address__",
                    "replacement": address,
                }
                for pattern, address in addresses.items()
            ),
        ],
        "metric_relabel_configs": _snake(endpoint.get("metricRelabelings", [])),
    }


class Prometheus:
    def __init__(self, http):
        self._http = http

    def get(self, path, **parameters):
        answer = self._http.get(path, params=parameters).json()
        assert answer["status"] == "success", answer
        return answer["data"]

    def query(self, query):
        return [
            (each["metric"], float(each["value"][1])) for each in self.get("query", query=query)["result"]
        ]

    def write(self, series):
        self._http.post("write", content=remote_write.encode(series)).raise_for_status()

    def is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self._http.get("status/runtimeinfo").is_success


def jobs(kubeconfig, addresses):
    """`addresses` says where to scrape, by a pattern for `POD;PORT NAME`. The last that matches counts."""
    return [_job(each, kubeconfig, addresses) for each in chart.objects("PodMonitor")]


@contextlib.contextmanager
def running(folder, rules, jobs=()):
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "200ms"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": list(jobs),
    }
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = f"--web.listen-address={address}", "--web.enable-remote-write-receiver"
    with (
        subprocess.Popen([paths.BIN / "prometheus", *flags], cwd=folder) as process,
        httpx.Client(base_url=f"http://{address}/api/v1/", verify=False, trust_env=False, timeout=30) as http,
    ):
        try:
            server = Prometheus(http)
            while not server.is_ready():
                assert process.poll() is None, "Prometheus exited"
                time.sleep(0.02)
            yield server
        finally:
            process.kill()
