"""`python -m hack.sandbox`: runs a cluster for use by hand, until Ctrl-C or SIGTERM."""

import argparse
import contextlib
import logging
import signal
import sys

from hack import paths, sandbox


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m hack.sandbox", description="Run a sandbox cluster.")
    parser.add_argument("--no-nodes", action="store_true", help="run only the control plane, without root")
    start = sandbox.control_plane if parser.parse_args().no_nodes else sandbox.cluster
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt), start() as cluster:
            _print_instructions(cluster)
            signal.pause()
    except sandbox.SandboxError as error:
        sys.exit(str(error))


def _print_instructions(cluster: sandbox.ControlPlane) -> None:
    print(f"export KUBECONFIG={cluster.kubeconfig} PATH={paths.BIN}:$PATH")
    if isinstance(cluster, sandbox.NodeCluster):
        print(f"# Helm values: {cluster.helm_values}")
    print(f"# Logs: {cluster.logs}")
    print("# Ready. Ctrl-C removes the cluster.", flush=True)


if __name__ == "__main__":
    main()
