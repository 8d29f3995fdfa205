"""Tells a stage pod where on the `modelCache` claim its launcher may keep what the engines compile."""

from omnistage_api import Json, wiring
from omnistage_operator import kube, names
from omnistage_operator.desired.units import AcceleratorOption
from omnistage_operator.devices import Offer
from omnistage_operator.podspec import common, stage_pods


def layer(option: AcceleratorOption, offer: Offer | None, pod: Json) -> Json:
    """Return a layer with the path and the key of the pod's archive of compiled kernels.

    Kernels suit only one product, so a stage has an archive for each product, and a pod on an unknown device
    has none. A pod of another revision or sizing has another key, and overwrites the archive.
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
