"""Cells whose launchers are real, and whose upstream is the double in tests/doubles/upstream.py."""

import asyncio
import contextlib
import json
import random
import shutil
import tempfile
from pathlib import Path

import aiohttp
import psutil

from hack import paths
from omnistage_api import loader, wiring
from omnistage_api.cells import plan
from omnistage_api.contract.cell_member import API_PORT, STATUS_PORT
from omnistage_api.contract.load import StageLoad
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.pipeline import Accelerator
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime.process.children import StageExitError
from omnistage_runtime.vllm_omni import bundle, credentials
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from omnistage_runtime.vllm_omni.launcher.pod import ADMIN_HEADER_FILE, MemberPod
from tests.support.runtime import commands
from tests.support.runtime.fake_heads import TOKEN
from tests.support.runtime.waits import TIMEOUT_SECONDS, until


def install(folder, omni="0.30.0", vllm="0.30.0"):
    """Make `folder` look like an image's site-packages."""
    main = folder / "vllm_omni/entrypoints/cli/main.py"
    main.parent.mkdir(parents=True)
    (folder / "vllm_omni/__init__.py").touch()
    main.write_text("from tests.doubles import upstream\n\nupstream.main()\n")
    for name, version in (("vllm_omni", omni), ("vllm", vllm)):
        if version:
            (info := folder / f"{name}-{version}.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    return folder


def manifest(model, pipeline="qwen3_tts", layout="PerStage", stages=(), **more):
    spec = {"model": str(model), "pipeline": pipeline, "placement": {"layout": layout}} | more
    if stages:
        spec["deploy"] = {"base_config": f"{pipeline}.yaml", "stages": list(stages)}
    return {
        "apiVersion": "omnistage.io/v1alpha1",
        "kind": "OmniPipeline",
        "metadata": {"name": "x"},
        "spec": spec,
    }


def in_pods(folder, name, layout="PerStage", max_num_seqs=4, **more):
    """A manifest whose pods run the double, from a copy in `folder`, which must be a path on their nodes."""
    (doubles := install(folder) / "tests/doubles").mkdir(parents=True)
    for file in (paths.ROOT / "tests/doubles").glob("upstream*.py"):
        shutil.copy(file, doubles)
    (folder / "tests/__init__.py").touch()
    stage = {
        "name": "stage",
        "env": [{"name": "PYTHONPATH", "value": "/double"}, {"name": "DOUBLE", "value": "/tmp"}],
        "volumeMounts": [{"name": "double", "mountPath": "/double", "readOnly": True}],
    }
    pod_spec = {"volumes": [{"name": "double", "hostPath": {"path": str(folder)}}], "containers": [stage]}
    stages = [{"stage_id": n, "max_num_seqs": max_num_seqs} for n in (0, 1)]
    more = {"servedModelName": "double", "podTemplate": {"spec": pod_spec}} | more
    return manifest("/double", layout=layout, stages=stages, **more) | {"metadata": {"name": name}}


def hosts(count):
    """A launcher's ports are fixed, so each test takes loopback addresses of its own."""
    network = f"127.{random.randrange(1, 255)}.{random.randrange(255)}"
    return [f"{network}.{index + 2}" for index in range(count)]


def admin(home):
    """The headers that open the API of the head whose launcher has this home folder."""
    return credentials.admin_headers(home / ADMIN_HEADER_FILE)


def pod(folder, spec, member, host, before=(), **env):
    """A copy of the launcher, run as a pod runs it. `before` goes between Python and the copy."""
    bundle.write(folder / "launcher")
    (folder / wiring.GRAPH_FILE).write_text(resolve(spec).graph.model_dump_json())
    (folder / wiring.UNIT_FILE).write_text(member.model_dump_json())
    (folder / wiring.TOKEN_FILE).write_text(TOKEN)
    (folder / "termination-log").touch()
    options = ("--config=.", "--revision=r1", f"--host={host}", "--termination-log=termination-log")
    return commands.Command(folder, *before, "launcher", *options, **{"HOME": str(folder)} | env)


class Cell:
    """A cell whose launchers run in this process, each on its own loopback address."""

    def __init__(self, folder):
        self.folder = folder
        # All by member index.
        self.reports = {}
        self.logs = {}
        self.pods = {}
        self._tasks = {}
        self._hosts = hosts(8)
        self.env = {"DOUBLE": str(folder), "PYTHONPATH": f"{install(folder / 'image')}:{paths.ROOT}"}
        (folder / "plugin").mkdir()
        bundle.register_plugin(folder / "plugin")
        (folder / wiring.TOKEN_FILE).write_text(TOKEN)
        (folder / "events").touch()

    def plan(self, **options):
        self.spec = loader.parse(manifest(**{"model": self.folder} | options)).spec
        entry = Accelerator(platform="cuda")
        pods = [(entry, group) for group in resolve(self.spec).groups(entry) for _ in range(group.replicas)]
        self.members = plan.members(resolve(self.spec), "cell", self.host(0), pods)
        return self

    def host(self, index):
        return self._hosts[index]

    def start(self, *indexes, **options):
        for index in indexes or range(len(self.members)):
            self._tasks[index] = asyncio.create_task(self._serve(index, options))

    async def _serve(self, index, options):
        reports = self.reports[index] = []
        with tempfile.TemporaryDirectory() as private:
            given = {"host": self.host(index), "token_file": self.folder / wiring.TOKEN_FILE, "env": self.env}
            env = LaunchEnv(
                plugin_path=self.folder / "plugin",
                folder=Path(private),
                admin_header_file=self.folder / "admin-header",
                log=self.logs.setdefault(index, bytearray()).extend,
                report=reports.append,
                **given | options,
            )
            self.pods[index] = MemberPod(self.members[index], env, "r1")
            try:
                await self.pods[index].serve()
            except StageExitError as error:
                return error
        return StageExitError("", 0)

    async def ready(self):
        def settled():
            return all("Ready" in self.reports.get(index, ()) for index in self._tasks) or self.ended()

        await asyncio.sleep(0)
        await until(settled)
        assert not self.ended(), [task.result() for task in self._tasks.values() if task.done()]

    def ended(self):
        return [index for index, task in self._tasks.items() if task.done()]

    async def wait_for_report(self, index, words):
        await until(lambda: any(words in each for each in self.reports.get(index, ())))

    async def exits(self, *indexes):
        """How each member exits, by index."""
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return [await self._tasks.pop(index) for index in indexes or sorted(self._tasks)]

    async def kill(self, *indexes):
        for index in indexes or list(self._tasks):
            self._tasks[index].cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._tasks.pop(index)

    def admin(self):
        return credentials.admin_headers(self.folder / "admin-header")

    async def get(self, index, path, port=STATUS_PORT):
        headers = self.admin() if port == API_PORT else {}
        url = f"http://{self.host(index)}:{port}{path}"
        async with aiohttp.request("GET", url, headers=headers) as response:
            return response.status, await response.text()

    def post(self, path, headers=None, **options):
        url = f"http://{self.host(0)}:{API_PORT}{path}"
        return aiohttp.request("POST", url, headers=self.admin() | (headers or {}), **options)

    async def speak(self, text, **options):
        async with self.post(
            "/v1/audio/speech", json={"input": text}, raise_for_status=True, **options
        ) as answer:
            return await answer.read()

    async def load_when(self, condition):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while True:
                if condition(load := StageLoad.model_validate_json((await self.get(0, "/load"))[1])):
                    return load
                await asyncio.sleep(0.05)

    async def health(self):
        return [(await self.get(index, "/health"))[0] for index in sorted(self._tasks)]

    def events(self, event=None, stage=None):
        found = map(json.loads, (self.folder / "events").read_text().split("\n")[:-1])
        return [each for each in found if event in (None, each["event"]) and stage in (None, each["stage"])]

    def steps(self):
        """Such as "1:loading 0", for member 1 and stage 0."""
        return [
            f"{int(each['host'].rpartition('.')[2]) - 2}:{each['event']} {each['stage']}"
            for each in self.events()
            if each["event"] != "started"
        ]

    def survivors(self):
        found = []
        for each in self.events():
            with contextlib.suppress(psutil.NoSuchProcess):
                if psutil.Process(each["pid"]).status() != psutil.STATUS_ZOMBIE:
                    found.append(each["pid"])
        return found


def timeouts(**seconds):
    """Return timeouts, which may be shorter than a spec allows."""
    return Timeouts().model_copy(update={f"{name}_seconds": value for name, value in seconds.items()})
