"""Omnistage's resources as pydantic models, and their resolution into what a pod runs."""

from typing import Any, TypeAlias

GROUP = "omnistage.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

Json: TypeAlias = dict[str, Any]
