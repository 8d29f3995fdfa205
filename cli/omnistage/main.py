"""Parses the command line, and turns errors into messages and exit statuses.

Commands import what they need when they run, so that `--help` is instant.
"""

import argparse
import importlib
import io
import logging
import os
import sys
from pathlib import Path

from omnistage.failures import FAILED, CommandError

_PLATFORMS = ("cuda", "rocm", "npu", "xpu", "musa", "cpu")


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Manifests are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8")
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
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
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(action=action)
        return added

    run = command("run", "local:run", "Serve a pipeline as local processes, with no cluster.")
    plan = command("plan", "planning:plan", "Check pipelines, and show where they would be placed.")
    render = command("render", "planning:render", "Print the objects that the operator would create.")
    import_ = command("import", "upstream:import_", "Print an OmniPipeline for a vLLM-Omni deploy file.")
    catalog = command("catalog", "upstream:catalog", "List vLLM-Omni's pipelines and deploy files.")
    operator = command("operator", "pods:operator", "Run the operator.")
    gateway = command("gateway", "pods:gateway", "Run a pipeline's gateway, in its pod.")
    stage = command("stage", "pods:stage", "Run a unit's stages, in their pod.")
    copy = command("launcher-copy", "pods:launcher_copy", "Copy the launcher for vLLM-Omni's image.")

    for each in (run, plan, render):
        each.add_argument("-f", "--file", required=True, help="the manifest, or - for standard input")
        each.add_argument(
            "--stage-overrides",
            metavar="JSON",
            help="""stage keys that beat the manifest's, such as '{"0": {"max_num_seqs": 8}}'""",
        )
    run.add_argument(
        "--port", type=_port, default=8000, help="on 127.0.0.1; 0 picks a free one (default: 8000)"
    )
    run.add_argument(
        "--platform", choices=_PLATFORMS, help="default: what the installed PyTorch is built for"
    )
    run.add_argument("--logs", type=Path, help="a folder for the stages' logs (default: a temporary one)")
    for each in (plan, render):
        each.add_argument(
            "--cluster",
            metavar="SNAPSHOT",
            help="the output of `kubectl get nodes,pods -A -o yaml` or `-o json` (default: ask the cluster)",
        )
    for each in (plan, catalog):
        each.add_argument("-o", "--output", choices=("text", "json"), default="text")
    import_.add_argument("file", metavar="FILE", help="a path, the name of a file that vLLM-Omni ships, or -")
    import_.add_argument("--model", required=True, help="a hub id, or a path in a mounted volume")
    import_.add_argument("--pipeline", help="default: the file's own, or a guess that is reported")
    import_.add_argument("--name", help="the OmniPipeline's name (default: the file's)")
    catalog.add_argument("pipeline", metavar="PIPELINE", nargs="?", help="show only this one")
    catalog.add_argument("--files", action="store_true", help="list deploy files, which base_config can name")
    for each in (plan, render, operator):
        each.add_argument("--values", metavar="FILE", help="Helm values, for their images and pod settings")
    operator.add_argument("--health-port", type=_port, help="serve /healthz on this port")
    for each in (gateway, stage):
        each.add_argument("--config", type=Path, required=True, help="the folder that the operator mounts")
        each.add_argument("--revision", required=True)
    gateway.add_argument("--service", required=True, help="the headless Service of the revision's stages")
    gateway.add_argument("--peers", metavar="SELECTOR", help="labels of every revision's EndpointSlices")
    stage.add_argument("--host", required=True, help="the address to listen on")
    copy.add_argument("folder", metavar="DIR", type=Path, help="`python3 DIR` then runs the launcher")
    return parser


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)
