"""Every command's flags and `--help` text. It imports only the standard library."""

import argparse
from pathlib import Path

_PLATFORMS = ("cuda", "rocm", "npu", "xpu", "musa", "cpu")
_EXIT_CODES = (
    "The exit code is 0 on success, 2 for invalid input, 3 if a valid pipeline does not fit, "
    "and 1 for any other failure."
)


def build() -> argparse.ArgumentParser:
    """Return the parser. Its result has `handler`, the `module:function` that runs the chosen command."""
    parser = argparse.ArgumentParser(
        prog="omnistage",
        description="Serve multi-stage models, on Kubernetes or on this machine.",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="show the version and exit")
    commands = _Commands(parser)
    _add_run(commands)
    _add_generate(commands)
    _add_bench(commands)
    _add_plan_and_render(commands)
    _add_fleet(commands)
    _add_status_restart_and_rollout(commands)
    _add_import_and_catalog(commands)
    _add_examples_and_crds(commands)
    _add_operator(commands)
    _add_pod_commands(commands)
    return parser


class _Commands:
    """The subcommands of one parser."""

    def __init__(self, parent: argparse.ArgumentParser) -> None:
        self._subparsers = parent.add_subparsers(required=True, metavar="COMMAND")

    def add(self, name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        command = self._subparsers.add_parser(name, help=summary, description=summary)
        command.set_defaults(handler=handler, command=name)
        return command

    def add_group(self, name: str, summary: str) -> "_Commands":
        return _Commands(self._subparsers.add_parser(name, help=summary, description=summary))


class _PrintVersion(argparse.Action):
    """`--version`. With argparse's own action, every command would spend time on looking the version up."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        print(parser.prog, metadata.version("omnistage"))
        parser.exit()


def _add_run(commands: _Commands) -> None:
    run = commands.add("run", "run:run", "Serve a pipeline as local processes, with no cluster.")
    _add_manifest_flag(run)
    _add_stage_overrides_flag(run)
    run.add_argument(
        "--port",
        type=_port,
        default=8000,
        help="the port to serve on, at 127.0.0.1; 0 picks a free port (default: 8000)",
    )
    _add_local_flags(run)
    _add_api_keys_flag(run)


def _add_generate(commands: _Commands) -> None:
    generate = commands.add(
        "generate", "generate.command:generate", "Run a file of prompts, and save each output as a file."
    )
    target = generate.add_mutually_exclusive_group(required=True)
    target.add_argument("-f", "--file", help="a manifest to run on this machine, or - for standard input")
    target.add_argument("--url", help="the URL of a running pipeline, such as http://127.0.0.1:8000")
    generate.add_argument(
        "--prompts",
        metavar="FILE",
        required=True,
        help="a file with one prompt on each line, as text or JSON Lines, or - for standard input",
    )
    generate.add_argument(
        "--output-dir",
        metavar="DIR",
        type=Path,
        required=True,
        help="the folder for the outputs, which is created if it is missing",
    )
    generate.add_argument(
        "--batch-size",
        metavar="N",
        type=_positive_int,
        default=4,
        help="the number of requests to keep in flight (default: 4)",
    )
    generate.add_argument(
        "--task",
        help="chat, spoken-chat, speech, transcription, image, edit or video "
        "(default: the first of these that the pipeline offers for the prompts)",
    )
    existing = generate.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="skip the prompts whose outputs exist")
    existing.add_argument("--overwrite", action="store_true", help="replace the outputs that exist")

    settings = _add_request_settings(generate)
    settings.add_argument(
        "--format",
        help="the file format: wav (the default), mp3, flac, opus, aac or pcm for audio; "
        "png (the default), jpeg or webp for images",
    )
    settings.add_argument("--size", metavar="WxH", help="the size of an image or a video, in pixels")
    settings.add_argument("--seconds", metavar="N", type=_positive_int, help="the duration of a video")
    settings.add_argument(
        "--reference",
        metavar="FILE",
        action="append",
        help="an image to edit, or a file that guides a video; may be repeated",
    )
    _add_stage_overrides_flag(generate)
    _add_local_flags(generate)


def _add_bench(commands: _Commands) -> None:
    bench = commands.add(
        "bench", "bench.command:bench", "Measure a running pipeline's latency, audio gaps and throughput."
    )
    bench.add_argument(
        "--url", required=True, help="the URL of a running pipeline, such as http://127.0.0.1:8000"
    )
    bench.add_argument("--model", help="the model to request (default: the first that the server lists)")
    bench.add_argument(
        "--task", help="spoken-chat, speech or chat (default: the first of these that the pipeline offers)"
    )
    bench.add_argument(
        "--prompts",
        metavar="FILE",
        help="a file with one prompt on each line, as text or JSON Lines, or - for standard input "
        "(default: built-in prompts)",
    )
    bench.add_argument(
        "--streams",
        metavar="N[,N...]",
        type=_positive_ints,
        default=[1],
        help="the number of requests to keep in flight; several numbers are measured in turn (default: 1)",
    )
    bench.add_argument(
        "--requests",
        metavar="N",
        type=_positive_int,
        help="the number of measured requests at each number of streams "
        "(default: 20, or 4 for each stream if that is more)",
    )
    bench.add_argument(
        "--warmup",
        metavar="N",
        type=_non_negative_int,
        help="the number of requests that are sent first and not measured (default: 1 for each stream)",
    )
    bench.add_argument(
        "--buffer-ms",
        metavar="N",
        type=_non_negative_int,
        help="the playback buffer of the simulated player (default: 50, as in the gateway's metrics)",
    )
    bench.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_positive_int,
        default=300,
        help="the time limit for each request (default: 300)",
    )
    _add_request_settings(bench)
    _add_output_flag(bench)


def _add_plan_and_render(commands: _Commands) -> None:
    plan = commands.add("plan", "plan:plan", "Validate pipelines, and show where their pods would be placed.")
    render = commands.add("render", "plan:render", "Print the objects that the operator would create.")
    for command in (plan, render):
        _add_manifest_flag(command)
        _add_stage_overrides_flag(command)
        _add_namespace_flag(command, "the namespace of the pipelines that name none (default: default)")
        _add_cluster_flags(command)
        _add_values_flag(command)
    _add_output_flag(plan)


def _add_fleet(commands: _Commands) -> None:
    fleet = commands.add(
        "fleet", "fleet.command:fleet", "Show the devices on each node, who holds them, and the queue."
    )
    _add_namespace_flag(
        fleet, "list only this namespace's waiting pipelines, and the nodes that it uses (default: all)"
    )
    _add_cluster_flags(fleet)
    _add_values_flag(fleet)
    _add_output_flag(fleet)


def _add_status_restart_and_rollout(commands: _Commands) -> None:
    status = commands.add(
        "status", "status.command:status", "Show a pipeline's stages, their load and the bottleneck."
    )
    _add_pipeline_arguments(status)
    _add_output_flag(status)

    restart = commands.add("restart", "restart:restart", "Roll out a new revision with an unchanged spec.")
    _add_pipeline_arguments(restart)

    rollout = commands.add_group("rollout", "Follow the rollout of a change to a pipeline.")
    rollout_status = rollout.add(
        "status", "rollout:status", "Wait until the pipeline serves its latest spec."
    )
    _add_pipeline_arguments(rollout_status)
    rollout_status.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_non_negative_int,
        help="how long to wait; 0 checks once (default: no limit)",
    )


def _add_import_and_catalog(commands: _Commands) -> None:
    import_ = commands.add("import", "import_:import_", "Convert a vLLM-Omni deploy file to an OmniPipeline.")
    import_.add_argument(
        "file",
        metavar="FILE",
        help="a path, the name of a deploy file that vLLM-Omni ships, or - for standard input",
    )
    import_.add_argument("--model", required=True, help="a Hugging Face model id, or a path in a volume")
    import_.add_argument(
        "--pipeline",
        help="the pipeline's name in the catalogue (default: the one in the file, or else a reported guess)",
    )
    import_.add_argument("--name", help="the name of the OmniPipeline (default: from the name of the file)")

    catalog = commands.add("catalog", "catalog:catalog", "List vLLM-Omni's pipelines and deploy files.")
    catalog.add_argument("pipeline", metavar="PIPELINE", nargs="?", help="show only this pipeline")
    catalog.add_argument(
        "--files", action="store_true", help="list the deploy files that base_config accepts"
    )
    _add_output_flag(catalog)


def _add_examples_and_crds(commands: _Commands) -> None:
    examples = commands.add("examples", "examples:examples", "List the example manifests, or print one.")
    examples.add_argument("name", metavar="NAME", nargs="?", help="the example to print")

    crds = commands.add("crds", "crds:crds", "Print the CRDs, for `kubectl apply --server-side -f -`.")
    crds.add_argument("--apply", action="store_true", help="install or upgrade them in the current cluster")


def _add_operator(commands: _Commands) -> None:
    operator = commands.add("operator", "operator:operator", "Run the operator.")
    _add_values_flag(operator)
    operator.add_argument("--health-port", type=_port, help="serve /healthz and /metrics on this port")
    operator.add_argument(
        "--lease-namespace", help="the namespace of the leader election's Lease (default: no election)"
    )


def _add_pod_commands(commands: _Commands) -> None:
    gateway = commands.add("gateway", "pod_commands:gateway", "Run a gateway. Gateway pods use this command.")
    stage = commands.add("stage", "pod_commands:stage", "Run a pod's stages. Stage pods use this command.")
    for command in (gateway, stage):
        command.add_argument(
            "--config", type=Path, required=True, help="the configuration folder that the operator mounts"
        )
        command.add_argument("--revision", required=True, help="the revision that the pod belongs to")
        command.add_argument("--timeouts", metavar="JSON", default="{}", help="the value of spec.timeouts")

    gateway.add_argument("--service", required=True, help="the headless Service of the revision's stages")
    gateway.add_argument(
        "--peers", metavar="SELECTOR", help="a label selector for the EndpointSlices of all revisions"
    )
    gateway.add_argument("--playground", action="store_true", help="serve a page at / to try the pipeline")
    gateway.add_argument(
        "--media-host", action="append", default=[], help="a host that media URLs may name; may be repeated"
    )
    _add_api_keys_flag(gateway)
    gateway.add_argument(
        "--max-requests", metavar="N", type=_positive_int, help="the limit on requests in flight"
    )
    gateway.add_argument(
        "--wake-seconds", metavar="N", type=int, help="how long a request waits for a stage with no replicas"
    )
    stage.add_argument("--host", required=True, help="the address to listen on")

    copy = commands.add(
        "launcher-copy", "pod_commands:launcher_copy", "Copy the launcher into a pod that runs vLLM-Omni."
    )
    copy.add_argument(
        "folder", metavar="DIR", type=Path, help="the folder to copy it to; `python3 DIR` then runs it"
    )


def _add_manifest_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument("-f", "--file", required=True, help="the manifest, or - for standard input")


def _add_stage_overrides_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--stage-overrides",
        metavar="JSON",
        help="""deploy settings that override the manifest's, such as '{"0": {"max_num_seqs": 8}}'""",
    )


def _add_local_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--platform",
        choices=_PLATFORMS,
        help="the platform to run the stages on (default: the one that the installed PyTorch is built for)",
    )
    command.add_argument("--logs", type=Path, help="a folder for the stages' logs (default: a temporary one)")


def _add_api_keys_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--api-keys", metavar="FILE", type=Path, help="require clients to send one of the keys in this file"
    )


def _add_values_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--values", metavar="FILE", help="Helm values, from which images and pod settings come"
    )


def _add_output_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "-o", "--output", choices=("text", "json"), default="text", help="the output format (default: text)"
    )


def _add_pipeline_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("name", metavar="NAME", help="the name of the OmniPipeline")
    _add_namespace_flag(command, "its namespace (default: the namespace of the context)")
    _add_context_flag(command)


def _add_cluster_flags(command: argparse.ArgumentParser) -> None:
    source = command.add_mutually_exclusive_group()
    _add_context_flag(source)
    source.add_argument(
        "--cluster",
        metavar="SNAPSHOT",
        help="a file with the output of `kubectl get nodes,pods,omnipipelines,priorityclasses -A -o json` "
        "or `-o yaml`, in which only the nodes are required. To predict moves, append the output of `kubectl "
        "get omnistages,deployments,configmaps -l app.kubernetes.io/managed-by=omnistage -A -o json` "
        "(default: read the current cluster)",
    )


def _add_namespace_flag(command: argparse.ArgumentParser, help_text: str) -> None:
    command.add_argument("-n", "--namespace", help=help_text)


def _add_context_flag(command: argparse._ActionsContainer) -> None:
    command.add_argument("--context", help="the kubeconfig context to use (default: the current context)")


def _add_request_settings(command: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    settings = command.add_argument_group("settings for every prompt")
    settings.add_argument("--voice", help="the voice to speak with")
    settings.add_argument("--speed", type=float, help="the speed of speech, where 1 is normal")
    settings.add_argument("--language", help="the language of the speech")
    settings.add_argument("--system", metavar="TEXT", help="the system message of a chat")
    settings.add_argument(
        "--max-tokens", metavar="N", type=_positive_int, help="the limit on the tokens of a chat response"
    )
    settings.add_argument("--temperature", type=float, help="the sampling temperature")
    settings.add_argument("--seed", type=int, help="the random seed")
    settings.add_argument(
        "--set",
        metavar="FIELD=VALUE",
        action="append",
        default=[],
        help="any other field of the request; may be repeated",
    )
    return settings


def _non_negative_int(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _positive_ints(text: str) -> list[int]:
    return [_positive_int(part.strip()) for part in text.split(",")]


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)
