"""Takes `serve` command lines through vLLM-Omni's own start-up, as far as it goes with no weights.

It runs in a separate process, reads its cases from standard input, and writes one JSON file.
"""

import dataclasses
import enum
import functools
import json
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from vllm_omni import platforms
from vllm_omni.config.resolver import resolve_omni_config
from vllm_omni.engine import stage_engine_startup, stage_init_utils
from vllm_omni.engine.stage_runtime import DistStageRuntime
from vllm_omni.entrypoints.cli.serve import OmniServeCommand
from vllm_omni.entrypoints.utils import prepare_stage_config_inputs
from vllm_omni.utils.tracking_parser import TrackingArgumentParser

Json = dict[str, Any]


def start(arguments: list[str], platform: str) -> Json | str:
    """Return the stages that this command would run or wait for, or why vLLM-Omni rejects it."""
    try:
        args = _parser().parse_args(arguments)
        OmniServeCommand().validate(args)
        with mock.patch.object(platforms.current_omni_platform, "device_name", platform):
            return _describe_start(args)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"


@functools.cache
def _parser() -> Any:
    parser = TrackingArgumentParser()
    OmniServeCommand().subparser_init(parser.add_subparsers(dest="subparser"))
    return parser


def _describe_start(args: Any) -> Json:
    inputs = prepare_stage_config_inputs(
        args.model_tag, args.get_explicit_kwargs_dict(), trust_remote_code=None
    )
    resolved = resolve_omni_config(
        args.model_tag,
        trust_remote_code=inputs.trust_remote_code,
        cli_overrides=inputs.kwargs,
        deploy_config_path=inputs.deploy_config_path,
        stage_overrides=inputs.stage_overrides,
        strategy_config_path=inputs.strategy_config_path,
    )
    stages = list(resolved.stage_configs)
    # On a wiring error this only logs a warning, and returns None.
    transfer = stage_init_utils.load_omni_transfer_config_for_model(args.model_tag, resolved.config_path)
    return {
        "stages": [_to_json(stage) for stage in stages],
        "replicas": _headless_replicas(stages, args) if args.headless else _head_replicas(stages, args),
        "edges": transfer and {"-".join(ends): _to_json(spec) for ends, spec in transfer.connectors.items()},
        "connectors": [
            stage_init_utils.get_stage_connector_spec(transfer, stage.stage_id, False) for stage in stages
        ],
    }


def _head_replicas(stages: list[Any], args: Any) -> Json:
    """Return the devices of each replica that the head starts or waits for, by stage."""
    runtime = SimpleNamespace(
        _stage_configs=stages,
        _single_stage_id_filter=args.stage_id,
        _omni_dp_size_local=args.omni_dp_size_local,
    )
    DistStageRuntime._validate_single_stage_mode_replica_constraints(runtime)
    _, replica_devices = stage_init_utils.compute_replica_layout(stages)
    for stage in stages:
        _check_devices(stage)
    return {
        stage.stage_id: replica_devices.get(stage.stage_id, [stage.runtime_config.devices])
        for stage in stages
    }


def _headless_replicas(stages: list[Any], args: Any) -> Json:
    stage = stages[args.stage_id]
    count = args.omni_dp_size_local
    _check_devices(stage)
    return {stage.stage_id: stage_engine_startup.get_headless_replica_devices(stage, stage.stage_id, count)}


def _check_devices(stage: Any) -> None:
    if stage.stage_type != "diffusion":
        stage_init_utils._check_stage_device_layout(
            stage, stage_init_utils._project_omni_stage_engine_args(stage)
        )


def _to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _to_json(getattr(value, field.name, None)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, enum.Enum):
        return _to_json(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if getattr(value, "__dict__", None) and not callable(value):
        return _to_json(vars(value))
    return str(value)


if __name__ == "__main__":
    result = {
        "version": metadata.version("vllm-omni"),
        "started": [start(**case) for case in json.load(sys.stdin)],
    }
    Path(sys.argv[1]).write_text(json.dumps(result))
