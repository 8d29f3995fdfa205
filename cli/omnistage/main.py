"""The entry point: runs the chosen command, and turns its errors into a message and an exit code.

A command's module is imported only when that command runs, so that `--help` is instant.
"""

import importlib
import io
import os
import sys

from omnistage import parser
from omnistage.errors import FAILED, INTERRUPTED, CommandError
from omnistage_runtime.telemetry import logs


def main(arguments: list[str] | None = None) -> int:
    """Run the command that `arguments` name, by default those of this process, and return its exit code."""
    options = parser.build().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Manifests are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8")
    logs.configure("%(levelname)s %(name)s: %(message)s")
    module_name, _, function_name = options.handler.partition(":")
    try:
        module = importlib.import_module(f"omnistage.{module_name}")
        return getattr(module, function_name)(options) or 0
    except CommandError as error:
        print(error, file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Python flushes stdout again at exit, which must not fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
