"""`omnistage operator`: runs the operator until it is stopped or loses its leadership."""

import argparse
import asyncio
import logging

from omnistage import operator_inputs
from omnistage.errors import CommandError
from omnistage_operator.controller import api_client, leader_election, manager
from omnistage_runtime import errors


def operator(options: argparse.Namespace) -> None:
    values = operator_inputs.values(options)
    logging.getLogger("omnistage_operator").setLevel(logging.INFO)
    try:
        asyncio.run(manager.run(values.installed_in(options.lease_namespace), options.health_port))
    except api_client.ApiError as error:
        raise CommandError(f"Cannot start: {error}\nThe Helm chart installs the CRDs and roles.") from None
    except OSError as error:
        raise CommandError(f"Cannot start: {error}") from None
    except ExceptionGroup as group:
        cause = errors.first_error(group)
        if isinstance(cause, leader_election.LeaseLostError):
            raise CommandError(f"Stopping. {cause}") from None
        raise
