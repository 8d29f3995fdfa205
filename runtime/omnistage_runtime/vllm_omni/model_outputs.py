from pydantic import BaseModel

OUTPUTS_PATH = "/omnistage/outputs"


class ModelOutputs(BaseModel, frozen=True):
    """What the running server says of its model. The plan does not know this for every pipeline."""

    modalities: list[str]
    has_diffusion: bool
