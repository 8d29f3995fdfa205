"""Tells a stage pod where on the `modelCache` claim its launcher may keep what the engines compile."""

from omnistage_api import Json, wiring
from omnistage_operator import kube, names
from omnistage_operator.desired.units import AcceleratorOption
from omnistage_operator.devices import Offer
from omnistage_operator.podspec import common, stage_pods


def layer(option: AcceleratorOption, offer: Offer | None, pod: Json) -> Json:
    """Return the pod's variables for it. Kernels suit one product, so an unknown device gets none.

    A stage has one archive for each product. A pod of another revision or sizing overwrites it.
    """
    revision = option.revision
    product = offer.product if offer else "cpu"
    if not (revision.pipeline.spec.model_cache.claim_name and product):
        return {}
    metadata = revision.pipeline.metadata
    file = names.child(metadata.name, kube.annotation(pod, names.STAGE), product)
    values = {
        wiring.COMPILE_ARCHIVE_VARIABLE: f"{stage_pods.MODELS_DIR}/compiled/{metadata.namespace}/{file}",
        wiring.COMPILE_KEY_VARIABLE: names.digest(file, revision.id, option.sizing),
    }
    return common.stage_container(env=common.env_vars(values))
