"""The command line of `make demo`."""

import argparse
import logging
import signal
import subprocess
import sys

from hack import paths, sandbox
from hack.demo import conversation, targets
from hack.install.console import print_step

TARGETS = {"sandbox": targets.in_sandbox, "kind": targets.in_kind, "none": targets.as_processes}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m hack.demo", description="Talk to the voice pipeline.")
    parser.add_argument("--cluster", choices=TARGETS, default="sandbox", help="where to serve it")
    target = parser.parse_args().cluster
    if target == "sandbox" and (reason := sandbox.unsupported_reason()):
        print_step(f"The sandbox cluster cannot run here: {reason}")
        target = "none"
    logging.basicConfig(format="    %(message)s", stream=sys.stdout)
    logging.getLogger("hack").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with TARGETS[target]() as url:
            _ask_question(url)
            print_step("Cleaning up")
    except (sandbox.SandboxError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


def _ask_question(url: str) -> None:
    print_step(f'Asking, in the pipeline\'s own voice: "{conversation.QUESTION}"')
    with conversation.connect(url) as client:
        question = conversation.speak(client, conversation.QUESTION)
        answer = conversation.ask(client, question)
    folder = paths.BUILD / "demo"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "question.wav").write_bytes(question)
    (folder / "answer.wav").write_bytes(answer.wav)
    print(f"\n{answer.text}\n")
    print(f"Time to first audio: {answer.first_audio:.1f} s. The text ended after {answer.last_text:.1f} s.")
    print("Wrote build/demo/answer.wav")


if __name__ == "__main__":
    main()
