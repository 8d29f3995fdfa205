"""The route by which the head tells its launcher what the model outputs, for the warm-up request."""

from pydantic import BaseModel

OUTPUTS_PATH = "/omnistage/outputs"


class ModelOutputs(BaseModel, frozen=True):
    """The outputs of the running model. The plan does not know them for every pipeline."""

    modalities: list[str]
    has_diffusion: bool
