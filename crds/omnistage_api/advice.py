"""Warnings: what can run, but probably not as its author meant."""

from omnistage_api import catalogue, errors
from omnistage_api.errors import Problem
from omnistage_api.pipeline import PipelineSpec


def warnings(spec: PipelineSpec) -> list[Problem]:
    return []


def not_catalogued(name: str) -> str:
    known = catalogue.get()
    if name in catalogue.FORMER_NAMES:
        remedy = f"it is now {catalogue.FORMER_NAMES[name]!r}."
    else:
        remedy = errors.likely(name, known.pipelines) or "`omnistage catalog` lists them."
    return f"vLLM-Omni {known.version} has no pipeline {name!r}; {remedy}"
