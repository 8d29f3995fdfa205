"""The parts of the Videos API that both gateways write themselves."""

from omnistage_api import Json
from omnistage_runtime.errors import RequestError


def list_page(jobs: list[Json], has_more: bool) -> Json:
    """Return the body of `GET /v1/videos` for one page of jobs."""
    return {
        "object": "list",
        "data": jobs,
        "has_more": has_more,
        "first_id": jobs[0]["id"] if jobs else None,
        "last_id": jobs[-1]["id"] if jobs else None,
    }


def malformed_id_error(public_id: str) -> RequestError:
    """Return the 404 for an id that does not have the form of this pipeline's ids."""
    return RequestError(f"{public_id!r} is not an id that this pipeline gave out.", 404, code="not_found")
