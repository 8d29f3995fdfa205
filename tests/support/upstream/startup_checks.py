"""Has vLLM-Omni parse every command of a cell, and one plain `serve` command to compare them with."""

import json
from typing import NamedTuple

import yaml

from hack import upstream
from omnistage_api import catalogue, loader, presets
from omnistage_api.cells import plan
from omnistage_api.contract.cell_member import Member
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1 import deploy
from omnistage_runtime.vllm_omni.launcher import commands
from tests.support.api.manifests import pods

# What upstream reads of a checkpoint, by the pipeline that the file names. For any other, it reads nothing.
_CHECKPOINTS = {
    "qwen3_omni_moe": {"config.json": {"model_type": "qwen3_omni_moe", "enable_audio_output": True}},
    None: {"model_index.json": {"_class_name": "QwenImagePipeline", "_diffusers_version": "0.40.0"}},
}


class Process(NamedTuple):
    member: Member
    command: commands.ServeCommand
    answer: dict | str


class Cell(NamedTuple):
    original: dict | str
    processes: list[Process]


class StartupCheck:
    """Collects cells, and then checks them all in one vLLM-Omni process."""

    def __init__(self, folder):
        self._folder, self._files, self._asked = folder, {}, {}

    def cell(self, manifest, platform):
        """Holds the number of each question in place of its answer."""
        spec = loader.parse(manifest).spec
        model = self._model(resolve(spec).sources.pipeline_name or spec.deploy.pipeline)
        processes = []
        for member in plan.members(resolve(spec), "cell", "head", pods(spec, platform)):
            host = f"127.0.0.{member.index + 2}"
            file = self._file(commands.deploy_text(member, host=host))
            for command in commands.for_member(
                member, model=model, deploy_file=file, host=host, head_address="127.0.0.2"
            ):
                processes.append(Process(member, command, self._ask(command.arguments, platform)))
        overrides = {key: deploy.values(each) for key, each in spec.stage_overrides.items()}
        arguments = ["serve", model, "--omni", "--deploy-config", self._original(spec)]
        return Cell(self._ask([*arguments, "--stage-overrides", json.dumps(overrides)], platform), processes)

    def answer(self, cells, version):
        questions = [{"arguments": arguments, "platform": platform} for arguments, platform in self._asked]
        said = upstream.check_startup(questions, next_release=version != catalogue.current().version)
        assert said["version"] == version
        started = said["started"]
        return {
            name: Cell(
                started[cell.original],
                [each._replace(answer=started[each.answer]) for each in cell.processes],
            )
            for name, cell in cells.items()
        }

    def _original(self, spec):
        """The spec's layers as a chain of files, for upstream to merge by itself."""
        own, name = deploy.values(spec.deploy), resolve(spec).sources.pipeline_name
        base = own.pop("base_config", None) or (None if own else catalogue.current().pipelines[name].deploy)
        file = base and str(upstream.DEPLOY_FILES / base)
        for layer in (presets.values(spec.pipeline), own | ({"pipeline": name} if name else {})):
            file = self._file(yaml.safe_dump(layer | ({"base_config": file} if file else {})))
        return file

    def _ask(self, arguments, platform):
        return self._asked.setdefault((tuple(arguments), platform), len(self._asked))

    def _file(self, text):
        path = self._files.setdefault(text, self._folder / f"{len(self._files)}.yaml")
        path.write_text(text)
        return str(path)

    def _model(self, pipeline):
        folder = self._folder / (f"model-{pipeline}" if pipeline in _CHECKPOINTS else "model")
        folder.mkdir(exist_ok=True)
        for name, content in _CHECKPOINTS.get(pipeline, {}).items():
            (folder / name).write_text(json.dumps(content))
        return str(folder)
