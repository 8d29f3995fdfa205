"""Parses the command line, and turns errors into messages and exit statuses.

Commands import what they need when they run, so that `--help` is instant.
"""

import argparse
import importlib
import io
import os
import sys
from pathlib import Path

from omnistage.errors import FAILED, CommandError
from omnistage_runtime.telemetry import logs

_PLATFORMS = ("cuda", "rocm", "npu", "xpu", "musa", "cpu")


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Manifests are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8")
    logs.configure("%(levelname)s %(name)s: %(message)s")
    module, _, function = options.action.partition(":")
    try:
        return getattr(importlib.import_module(f"omnistage.{module}"), function)(options) or 0
    except CommandError as error:
        print(error, file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # As with `| head`. Python flushes once more at exit, which must have somewhere to go.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="omnistage", description="Serve multi-stage models.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str,
        action: str,
        summary: str,
        parent: "argparse._SubParsersAction[argparse.ArgumentParser]" = commands,
    ) -> argparse.ArgumentParser:
        added = parent.add_parser(name, help=summary, description=summary)
        added.set_defaults(action=action, command=name)
        return added

    run = command("run", "run:run", "Serve a pipeline as local processes, with no cluster.")
    generate = command("generate", "generate.command:generate", "Write one output for each prompt in a file.")
    bench = command("bench", "bench.command:bench", "Measure a pipeline's latency, gaps and throughput.")
    plan = command("plan", "plan:plan", "Check pipelines, and show where they would be placed.")
    render = command("render", "plan:render", "Print the objects that the operator would create.")
    status = command("status", "status:status", "Show a pipeline's stages, their load and the bottleneck.")
    restart = command("restart", "restart:restart", "Roll a pipeline to a new revision of the same spec.")
    rollout = commands.add_parser("rollout", help="Follow a change to a pipeline.")
    verbs = rollout.add_subparsers(required=True, metavar="COMMAND")
    rollout_status = command("status", "rollout:status", "Wait until the spec as last written serves.", verbs)
    import_ = command("import", "import_:import_", "Print an OmniPipeline for a vLLM-Omni deploy file.")
    catalog = command("catalog", "catalog:catalog", "List vLLM-Omni's pipelines and deploy files.")
    examples = command("examples", "examples:examples", "List the example manifests, or print one.")
    crds = command("crds", "crds:crds", "Print the CRDs, for `kubectl apply --server-side -f -`.")
    operator = command("operator", "operator:operator", "Run the operator.")
    gateway = command("gateway", "pod_commands:gateway", "Run a pipeline's gateway, in its pod.")
    stage = command("stage", "pod_commands:stage", "Run a unit's stages, in their pod.")
    copy = command("launcher-copy", "pod_commands:launcher_copy", "Copy the launcher for vLLM-Omni's image.")

    for each in (run, plan, render):
        each.add_argument("-f", "--file", required=True, help="the manifest, or - for standard input")
    _add_batch_arguments(generate)
    _add_bench_arguments(bench)
    for each in (run, generate, plan, render):
        each.add_argument(
            "--stage-overrides",
            metavar="JSON",
            help="""stage keys that beat the manifest's, such as '{"0": {"max_num_seqs": 8}}'""",
        )
    run.add_argument(
        "--port", type=_port, default=8000, help="on 127.0.0.1; 0 picks a free one (default: 8000)"
    )
    for each in (run, generate):
        each.add_argument(
            "--platform", choices=_PLATFORMS, help="default: what the installed PyTorch is built for"
        )
        each.add_argument(
            "--logs", type=Path, help="a folder for the stages' logs (default: a temporary one)"
        )
    for each in (plan, render):
        each.add_argument(
            "--cluster",
            metavar="SNAPSHOT",
            help="the output of `kubectl get nodes,pods -A -o yaml` or `-o json` (default: ask the cluster)",
        )
    for each in (status, restart, rollout_status):
        each.add_argument("name", metavar="NAME", help="the OmniPipeline")
        each.add_argument("-n", "--namespace", help="default: that of the context")
        each.add_argument("--context", help="one of the kubeconfig's (default: its current one)")
    rollout_status.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_whole,
        help="how long to wait; 0 checks once (default: no limit)",
    )
    for each in (bench, plan, status, catalog):
        each.add_argument("-o", "--output", choices=("text", "json"), default="text")
    import_.add_argument("file", metavar="FILE", help="a path, the name of a file that vLLM-Omni ships, or -")
    import_.add_argument("--model", required=True, help="a hub id, or a path in a mounted volume")
    import_.add_argument("--pipeline", help="default: the file's own, or a guess that is reported")
    import_.add_argument("--name", help="the OmniPipeline's name (default: the file's)")
    catalog.add_argument("pipeline", metavar="PIPELINE", nargs="?", help="show only this one")
    catalog.add_argument("--files", action="store_true", help="list deploy files, which base_config can name")
    examples.add_argument("name", metavar="NAME", nargs="?", help="the one to print")
    crds.add_argument("--apply", action="store_true", help="install or upgrade them in the current cluster")
    for each in (plan, render, operator):
        each.add_argument("--values", metavar="FILE", help="Helm values, for their images and pod settings")
    operator.add_argument("--health-port", type=_port, help="serve /healthz and /metrics on this port")
    operator.add_argument("--lease-namespace", help="where replicas elect a leader (default: run alone)")
    for each in (gateway, stage):
        each.add_argument("--config", type=Path, required=True, help="the folder that the operator mounts")
        each.add_argument("--revision", required=True)
        each.add_argument("--timeouts", metavar="JSON", default="{}", help="the spec's `timeouts`")
    gateway.add_argument("--service", required=True, help="the headless Service of the revision's stages")
    gateway.add_argument("--peers", metavar="SELECTOR", help="labels of every revision's EndpointSlices")
    gateway.add_argument("--playground", action="store_true", help="serve a page at / to try the pipeline")
    gateway.add_argument("--media-host", action="append", default=[], help="one that media URLs may name")
    for each in (gateway, run):
        each.add_argument("--api-keys", metavar="FILE", type=Path, help="ask for one of the keys in it")
    gateway.add_argument("--max-requests", metavar="N", type=_count, help="that may be open at a time")
    gateway.add_argument("--wake-seconds", metavar="N", type=int, help="hold a request for a sleeping stage")
    stage.add_argument("--host", required=True, help="the address to listen on")
    copy.add_argument("folder", metavar="DIR", type=Path, help="`python3 DIR` then runs the launcher")
    return parser


def _add_batch_arguments(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("-f", "--file", help="a manifest to run on this machine, or - for standard input")
    target.add_argument("--url", help="a pipeline that is already served, such as http://127.0.0.1:8000")
    parser.add_argument(
        "--prompts",
        metavar="FILE",
        required=True,
        help="one to a line, as text or JSON Lines; - for standard input",
    )
    parser.add_argument("--output-dir", metavar="DIR", type=Path, required=True, help="made if it is missing")
    parser.add_argument(
        "--batch-size", metavar="N", type=_count, default=4, help="prompts in progress at once (default: 4)"
    )
    parser.add_argument(
        "--task",
        help="chat, spoken-chat, speech, transcription, image, edit or video (default: the first that fits)",
    )
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="skip the prompts whose outputs exist")
    existing.add_argument("--overwrite", action="store_true", help="replace the outputs that exist")
    settings = _add_settings(parser)
    settings.add_argument(
        "--format", help="wav (the default), mp3, flac, opus, aac or pcm; png (the default), jpeg or webp"
    )
    settings.add_argument("--size", metavar="WxH")
    settings.add_argument("--seconds", metavar="N", type=_count)
    settings.add_argument(
        "--reference", metavar="FILE", action="append", help="an image to edit, or a file that guides a video"
    )


def _add_bench_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", required=True, help="where it is served, such as http://127.0.0.1:8000")
    parser.add_argument("--model", help="default: the first that the URL lists")
    parser.add_argument("--task", help="spoken-chat, speech or chat (default: the first that is offered)")
    parser.add_argument(
        "--prompts",
        metavar="FILE",
        help="one to a line, as text or JSON Lines; - for standard input (default: built-in ones)",
    )
    parser.add_argument(
        "--streams",
        metavar="N[,N...]",
        type=_counts,
        default=[1],
        help="requests open at once; each number is measured in turn (default: 1)",
    )
    parser.add_argument(
        "--requests",
        metavar="N",
        type=_count,
        help="counted at each number of streams (default: 20, or 4 for each stream if that is more)",
    )
    parser.add_argument(
        "--warmup",
        metavar="N",
        type=_whole,
        help="sent before those, and not counted (default: 1 for each stream)",
    )
    parser.add_argument(
        "--buffer-ms",
        metavar="N",
        type=_whole,
        help="how long the player waits before it plays (default: 50, as in the gateway's metrics)",
    )
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=_count, default=300, help="for each request (default: 300)"
    )
    _add_settings(parser)


def _add_settings(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    settings = parser.add_argument_group("settings for every prompt")
    settings.add_argument("--voice")
    settings.add_argument("--speed", type=float)
    settings.add_argument("--language")
    settings.add_argument("--system", metavar="TEXT", help="a chat's system message")
    settings.add_argument("--max-tokens", metavar="N", type=_count)
    settings.add_argument("--temperature", type=float)
    settings.add_argument("--seed", type=int)
    settings.add_argument(
        "--set", metavar="FIELD=VALUE", action="append", default=[], help="any other field of the request"
    )
    return settings


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


class _Version(argparse.Action):
    """argparse's own action would have the version looked up for every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        print(parser.prog, metadata.version("omnistage"))
        parser.exit()


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _counts(text: str) -> list[int]:
    return [_count(each.strip()) for each in text.split(",")]


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)
