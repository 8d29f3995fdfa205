"""The sandbox's nodes behave as the end-to-end tests assume that real ones do."""

import json
import socket
from urllib.parse import urlsplit

import pytest
import yaml

from hack import sandbox
from hack.install.models import MODELS

pytestmark = pytest.mark.nodes

SMALL_IMAGE = "localhost/omnistage:dev"

# Greets each client, then holds the connection until the client closes it.
SERVER = """
import socket, threading

def serve(client):
    client.sendall(b"hello\\n")
    print("left:", client.makefile().read(), flush=True)

server = socket.create_server(("", 8000))
while True:
    threading.Thread(target=serve, args=(server.accept()[0],)).start()
"""


@pytest.fixture(scope="module")
def cluster():
    with sandbox.cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def server(cluster):
    start(cluster, "server", SERVER, node="sim-npu", readinessProbe={"tcpSocket": {"port": 8000}})
    cluster.kubectl("expose", "pod/server", "--port=80", "--target-port=8000")
    cluster.kubectl("wait", "pod/server", "--for=condition=Ready", "--timeout=60s")


def start(cluster, name, script, *, node=None, volumes=(), **container):
    """Run a script in a pod as confined as Omnistage's own."""
    container = {
        "name": "main",
        "image": SMALL_IMAGE,
        "command": ["python3", "-c", script],
        "securityContext": {
            "runAsNonRoot": True,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        **container,
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}, *container.get("volumeMounts", [])],
    }
    spec = {
        "nodeName": node,
        "restartPolicy": "Never",
        "containers": [container],
        "volumes": [{"name": "tmp", "emptyDir": {}}, *volumes],
    }
    metadata = {"name": name, "labels": {"app": name}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    cluster.kubectl("create", "--filename=-", input=json.dumps(pod))


def finished(cluster, name):
    ended = "--for=jsonpath={.status.containerStatuses[0].state.terminated.reason}"
    cluster.kubectl("wait", f"pod/{name}", ended, "--timeout=120s")
    return json.loads(cluster.kubectl("get", f"pod/{name}", "--output=json").stdout)


def ending(pod):
    return pod["status"]["containerStatuses"][0]["state"]["terminated"]["reason"]


def in_server(cluster, *command):
    return cluster.kubectl("exec", "server", "--", *command, check=False)


def test_a_pod_runs_on_the_node_that_offers_its_device(cluster):
    for row in sandbox.NODES:
        start(cluster, row.platform, "pass", resources={"limits": {row.resource: 1}})

    for row in sandbox.NODES:
        pod = finished(cluster, row.platform)
        assert (pod["spec"]["nodeName"], ending(pod)) == (row.name, "Completed")


def test_nodes_are_labelled_as_simulated(cluster):
    found = cluster.kubectl("get", "nodes", "--selector=omnistage.io/simulated=true", "--output=name")

    assert found.stdout.split() == ["node/sim-gpu", "node/sim-npu", "node/sim-xpu"]


def test_a_service_is_found_by_name_from_another_node(cluster, server):
    script = "import socket; print(socket.create_connection(('server', 80)).recv(5).decode())"
    start(cluster, "client", script, node="sim-xpu")

    finished(cluster, "client")
    assert cluster.kubectl("logs", "client").stdout == "hello\n"


def test_a_pod_reaches_the_api_server_and_has_no_rights(cluster, server):
    script = "import kubernetes as k; k.config.load_incluster_config(); k.client.CoreV1Api().list_node()"

    assert "cannot list resource" in in_server(cluster, "python3", "-c", script).stderr


def test_forward_streams_and_passes_on_a_disconnect(cluster, server):
    with cluster.forward("default", "server", 80) as url:
        with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=10) as client:
            assert client.recv(5) == b"hello"
            client.sendall(b"the test")

        assert any("left: the test" in cluster.kubectl("logs", "server").stdout for _ in range(50))


def test_forward_rejects_a_port_that_the_service_lacks(cluster, server):
    with pytest.raises(sandbox.SandboxError, match="port 81"), cluster.forward("default", "server", 81):
        pass


def test_nodes_have_no_default_route(cluster):
    routes = (cluster.node_network.parents[1] / "net" / "route").read_text().splitlines()[1:]

    assert routes
    assert "00000000" not in [route.split()[1] for route in routes]


def test_a_memory_limit_ends_in_an_oom_kill(cluster):
    # containerd subscribes to a container's OOM events only after it has started.
    script = "import time; time.sleep(1); b'x' * (256 << 20)"
    start(cluster, "greedy", script, resources={"limits": {"memory": "64Mi"}})

    assert ending(finished(cluster, "greedy")) == "OOMKilled"


def test_the_small_image_has_the_command_and_no_engine(cluster, server):
    assert in_server(cluster, "id", "-u").stdout == "65532\n"
    assert "usage: omnistage" in in_server(cluster, "omnistage", "--help").stdout
    assert "No module named 'torch'" in in_server(cluster, "python3", "-c", "import torch").stderr


def test_the_runtime_image_has_the_engines_and_the_models(cluster):
    values = yaml.safe_load(cluster.helm_values.read_text())
    template = values["stagePodTemplate"]["spec"]
    stage = template["containers"][0]
    script = f"""
import huggingface_hub, omnistage_runtime, onnxruntime, pathlib, piper
from vllm import AsyncEngineArgs

for name, patterns in {MODELS}.items():
    folder = huggingface_hub.snapshot_download(name, allow_patterns=patterns)
    next(pathlib.Path(folder).glob(patterns[0])).open("rb").read(1)
print(omnistage_runtime.__file__)
"""
    start(
        cluster,
        "engines",
        script,
        image=values["images"]["runtime"]["npu"],
        env=[*stage["env"], {"name": "HF_HUB_CACHE", "value": "/models/hub"}],
        volumes=template["volumes"],
        volumeMounts=stage["volumeMounts"],
    )

    pod, log = finished(cluster, "engines"), cluster.kubectl("logs", "engines").stdout
    assert ending(pod) == "Completed", log
    assert "/opt/venv/lib/" in log, "Omnistage must come from the image, not from the checkout"


def test_a_failed_command_shows_its_stderr(cluster):
    with pytest.raises(sandbox.SandboxError, match='pods "absent" not found'):
        cluster.kubectl("get", "pod/absent")
