"""`omnistage crds`: prints the CustomResourceDefinitions, or applies them."""

import argparse
import asyncio

import yaml

from omnistage.errors import CommandError
from omnistage_api import Json, crd

_REQUIRED_RIGHTS = "You need create, get and patch on customresourcedefinitions.apiextensions.k8s.io."


def crds(options: argparse.Namespace) -> None:
    texts = crd.files().values()
    if options.apply:
        asyncio.run(_apply([yaml.safe_load(text) for text in texts]))
    else:
        print("---\n".join(texts), end="")


async def _apply(bodies: list[Json]) -> None:
    # The Kubernetes client takes a second to import, and printing does not need it.
    from omnistage_operator.controller import api_client, cluster_setup

    subject = "the CRDs"
    try:
        async with api_client.connect() as connection:
            for body in bodies:
                subject = body["metadata"]["name"]
                await cluster_setup.establish(connection, body)
                print(f"{subject} is established.", flush=True)
    except api_client.ApiError as error:
        advice = f"\n{_REQUIRED_RIGHTS}" if error.status == 403 else ""
        raise CommandError(f"Cannot apply {subject}: {error}{advice}") from None
