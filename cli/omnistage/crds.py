"""`omnistage crds`: prints the CustomResourceDefinitions, or applies them."""

import argparse
import asyncio

import yaml

from omnistage.errors import CommandError
from omnistage_api import Json, crd

_RIGHTS = "It takes the verbs create, get and patch on customresourcedefinitions.apiextensions.k8s.io."


def crds(options: argparse.Namespace) -> None:
    texts = crd.files().values()
    if options.apply:
        asyncio.run(_apply([yaml.safe_load(text) for text in texts]))
    else:
        print("---\n".join(texts), end="")


async def _apply(bodies: list[Json]) -> None:
    # The client takes a second to import.
    from omnistage_operator.controller import api, definitions

    subject = "the CRDs"
    try:
        async with api.connect() as cluster:
            for body in bodies:
                subject = body["metadata"]["name"]
                await definitions.establish(cluster, body)
                print(f"{subject} is established.", flush=True)
    except api.ApiError as error:
        advice = f"\n{_RIGHTS}" if error.status == 403 else ""
        raise CommandError(f"Cannot apply {subject}: {error}{advice}") from None
