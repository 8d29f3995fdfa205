"""Manifests of native pipelines whose engines are the test doubles in `tests.doubles.engines`."""

# Each stage's double, what it takes, and what clients can receive from it.
STAGES = {
    "ear": ("Ear", "audio", "text"),
    "thinker": ("Echo", "messages", "text"),
    "relay": ("Relay", "text", None),
    "voice": ("Tone", "text", "audio"),
}


def manifest(names=tuple(STAGES), async_chunk=True, **sizing):
    """A pipeline of these stages. Other keywords are a stage's name, with its keys under `deploy`."""
    stages = []
    for index, name in enumerate(names):
        engine, takes, gives = STAGES[name]
        stages.append(
            {
                "stage_id": index,
                "model_stage": name,
                "execution_type": "llm_generation",
                "engine": f"tests.doubles.engines.{engine}",
                "input_type": takes,
                "input_sources": [index - 1] if index else [],
                "final_output": bool(gives),
                "final_output_type": gives,
            }
        )
    return pipeline_of(stages, sizing, async_chunk=async_chunk)


def pipeline_of(stages, sizing, **deploy):
    """The manifest around a topology's stages. `sizing` has deploy keys by a stage's name."""
    ids = {stage["model_stage"]: stage["stage_id"] for stage in stages}
    deploy["stages"] = [{"stage_id": ids[name]} | keys for name, keys in sizing.items()]
    return {
        "apiVersion": "omnistage.io/v1alpha1",
        "kind": "OmniPipeline",
        "metadata": {"name": "doubles"},
        "spec": {"model": "doubles", "topology": {"stages": stages}, "deploy": deploy},
    }
