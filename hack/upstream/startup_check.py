"""Takes `serve` command lines through vLLM-Omni's own start-up, as far as it goes with no weights.

Like `inside`, it runs in a process of its own: it reads cases from stdin, and writes one JSON file.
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
    """What this process would run and wait for, or upstream's reason for refusing."""
    try:
        args = _parser().parse_args(arguments)
        OmniServeCommand().validate(args)
        with mock.patch.object(platforms.current_omni_platform, "device_name", platform):
            return _started(args)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"


@functools.cache
def _parser() -> Any:
    parser = TrackingArgumentParser()
    OmniServeCommand().subparser_init(parser.add_subparsers(dest="subparser"))
    return parser


def _started(args: Any) -> Json:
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
    # On a wiring error this only logs a warning, and answers None.
    transfer = stage_init_utils.load_omni_transfer_config_for_model(args.model_tag, resolved.config_path)
    return {
        "stages": [_plain(stage) for stage in stages],
        "replicas": _headless(stages, args) if args.headless else _head(stages, args),
        "edges": transfer and {"-".join(ends): _plain(spec) for ends, spec in transfer.connectors.items()},
        "connectors": [
            stage_init_utils.get_stage_connector_spec(transfer, stage.stage_id, False) for stage in stages
        ],
    }


def _head(stages: list[Any], args: Any) -> Json:
    """The devices of each replica that it starts or waits for, by stage."""
    runtime = SimpleNamespace(
        _stage_configs=stages,
        _single_stage_id_filter=args.stage_id,
        _omni_dp_size_local=args.omni_dp_size_local,
    )
    DistStageRuntime._validate_single_stage_mode_replica_constraints(runtime)
    _, several = stage_init_utils.compute_replica_layout(stages)
    for stage in stages:
        _check_devices(stage)
    return {stage.stage_id: several.get(stage.stage_id, [stage.runtime_config.devices]) for stage in stages}


def _headless(stages: list[Any], args: Any) -> Json:
    stage, count = stages[args.stage_id], args.omni_dp_size_local
    _check_devices(stage)
    return {stage.stage_id: stage_engine_startup.get_headless_replica_devices(stage, stage.stage_id, count)}


def _check_devices(stage: Any) -> None:
    if stage.stage_type != "diffusion":
        stage_init_utils._check_stage_device_layout(
            stage, stage_init_utils._project_omni_stage_engine_args(stage)
        )


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _plain(getattr(value, field.name, None)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    return _plain(vars(value)) if getattr(value, "__dict__", None) and not callable(value) else str(value)


if __name__ == "__main__":
    answer = {
        "version": metadata.version("vllm-omni"),
        "started": [start(**case) for case in json.load(sys.stdin)],
    }
    Path(sys.argv[1]).write_text(json.dumps(answer))
