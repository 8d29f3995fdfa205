"""Decides which devices an image can run on, by compute capability, driver version and chip family.

No image is inspected. Its requirements are the table's figures for vLLM's and vLLM-Omni's own builds, and its
name says whether it is such a build. A device that does not report a figure is never ruled out by that
figure.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from omnistage_operator.devices.offers import Offer
from omnistage_operator.devices.tables import VendorRows

# The registry and the path may be anything, because a mirror of an official image is the same image.
_OFFICIAL_VLLM_OMNI_IMAGE = re.compile(
    r"(.*/)?vllm-omni(-rocm)?:v\d+\.\d+\.\d+(rc\d+)?(\.post\d+)?(-x86_64|-aarch64)?"
)


class StageImage(NamedTuple):
    """A stage's image and what it requires of a device. With only a name, it is assumed to run anywhere."""

    name: str
    min_compute: tuple[int, ...] = ()
    min_driver: int = 0
    """The major version of the oldest driver that it runs on."""
    builds: tuple[tuple[str, str], ...] = ()
    """The chip families that it runs on, each with the name of its build. Empty if any family will do."""
    driver_remedy: str = ""
    """How to run the image on an older driver."""

    def name_for(self, offer: Offer | None) -> str:
        """Return the name of the build for these devices."""
        family = offer.family if offer else None
        return dict(self.builds).get(family or "", self.name)

    def mismatch(self, offer: Offer) -> str | None:
        """Return why the image cannot run on these devices, as a clause that follows the node's name."""
        if offer.compute and offer.compute < self.min_compute:
            found = _dotted(offer.compute)
            return f"has compute capability {found}, and the image needs {_dotted(self.min_compute)} or later"
        if offer.driver and offer.driver < self.min_driver:
            remedy = f" ({self.driver_remedy})" if self.driver_remedy else ""
            return f"has driver {offer.driver}, and the image needs {self.min_driver} or later{remedy}"
        families = dict(self.builds)
        if offer.family and families and offer.family not in families:
            return f"has {offer.family} chips, and the image is built for {' or '.join(families)}"
        return None


def chart_image(name: str, vendor: VendorRows, native: bool, env: Mapping[str, str]) -> StageImage:
    """Return the requirements of an image that a Helm value names. `env` has its stages' variables.

    A native image is assumed to be built on the runtime Dockerfile's default base. That base is for CUDA, so
    only a suffix on the tag can say which chip family a native image is for.
    """
    tagged, _, digest = name.partition("@")
    family = next((family for family in vendor.families if tagged.endswith(_tag_suffix(family))), None)
    if family:
        return StageImage(name, builds=((family, name),))
    is_official = not native and _OFFICIAL_VLLM_OMNI_IMAGE.fullmatch(tagged)
    if not native and not is_official:
        return StageImage(name)
    builds = []
    if is_official and vendor.default_family:
        builds.append((vendor.default_family, name))
        # A digest pins one build, and says nothing of the others.
        if not digest:
            builds += [(other, name + _tag_suffix(other)) for other in vendor.published_families]
    min_driver, remedy = _driver_requirement(vendor, env)
    return StageImage(name, tuple(vendor.min_compute or ()), min_driver, tuple(builds), remedy)


def _driver_requirement(vendor: VendorRows, env: Mapping[str, str]) -> tuple[int, str]:
    """Return the oldest driver that works with these variables, and how to allow an older one."""
    usual = vendor.min_driver or 0
    variable = vendor.compatibility_variable
    oldest = vendor.min_compatible_driver
    if not variable or oldest is None or oldest >= usual:
        return usual, ""
    if env.get(variable, "").strip().lower() in ("1", "true"):
        return oldest, ""
    return usual, f"{oldest} with {variable}=1"


def _tag_suffix(family: str) -> str:
    return f"-{family.lower()}"


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
