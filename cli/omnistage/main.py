"""The `omnistage` command line."""

import argparse


def main() -> None:
    argparse.ArgumentParser(prog="omnistage").parse_args()
