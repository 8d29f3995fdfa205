"""An administrator's additions to the table."""

import json
import re

import pytest

from hack import paths
from omnistage_api.errors import ManifestError
from omnistage_operator import devices, settings
from omnistage_operator.devices import tables
from tests.support.devices import fleet
from tests.support.devices.fleet import GI, GPU, NODES, TABLE, node

ROOT = paths.ROOT


def load(**accelerators):
    return settings.load(json.dumps({"accelerators": accelerators}).encode())


def test_the_manuals_example_does_what_it_says():
    example = re.search(
        r"```yaml\n(accelerators:.*?)```", (ROOT / "docs/reference/accelerators.md").read_text(), re.S
    )
    table = settings.load(example[1].encode()).table
    ours = node({"example.com/gpu": 2}, {"example.com/gpu-model": "a6000"})
    assert fleet.summary(devices.read_node_devices(ours, [], table)) == {"RTX A6000, 48 GB": 2}
    terms = devices.product_terms("cuda", ["rtx a6000"], 48 * GI, table)
    assert [term["matchExpressions"][0]["values"] for term in terms] == [["a6000"], ["NVIDIA-RTX-A6000"]]
    assert devices.architectures("cuda", table) == ("amd64",)
    assert devices.default_resource("npu", table) == "huawei.com/ascend-1980"
    assert devices.count_mismatch(fleet.offer(NODES["a3"], table=table), 3) is None
    assert devices.read_node_devices(NODES["310p"], [], table).notes == (
        "offers huawei.com/Ascend310P, which our image does not support",
    )
    assert fleet.offer(NODES["h100"], table=table) == fleet.offer(NODES["h100"])


def test_a_changed_row_keeps_its_other_fields_and_the_built_in_table_is_untouched():
    table = load(cuda={"products": {"H200 SXM": {"fp8": False, "labelled": {"instance": ["big"]}}}}).table
    for body in (NODES["eks"], node({GPU: 1}, {fleet.INSTANCE: "big"})):
        offer = fleet.offer(body, table=table)
        assert (devices.describe(offer), offer.fp8) == ("H200, 141 GB", False)
    assert fleet.offer(NODES["eks"], table=settings.Settings().table).fp8


def test_an_added_labeller_is_trusted_first():
    table = load(cuda={"labellers": {"ours": {"memory": ["example.com/vram"], "memoryUnit": "Gi"}}}).table
    body = node({GPU: 1}, fleet.discovered("NVIDIA-L4", 23034) | {"example.com/vram": "12"})
    assert fleet.offer(body, table=table).memory == 12 * GI


def test_an_added_driver_is_read():
    table = load(musa={"drivers": {"gpu.example.com": {"deviceClass": "mtt", "product": "kind"}}}).table
    published = fleet.resource_slice("gpu.example.com", fleet.device("0", kind="MTT S5000"))
    offer = fleet.offer(node({}), published, table=table)
    assert (offer.platform, offer.resource, offer.product) == ("musa", "mtt", "S5000")


def test_settings_hold_only_the_additions_and_survive_being_stored():
    given = load(rocm={"products": {"MI300X": {"perNode": 4}}})
    stored = settings.Settings.model_validate_json(given.model_dump_json())
    assert (stored, stored.table) == (given, given.table)
    assert list(given.accelerators.root) == ["rocm"]


@pytest.mark.parametrize(
    ("vendor", "words"),
    [
        ({"product": {}}, "accelerators.cuda.product: unknown field; did you mean 'products'?"),
        ({"products": {"A40": {"memory": "48"}}}, "write it like 48Gi"),
        ({"products": {"A40": {"labelled": {"nvida": ["x"]}}}}, "did you mean 'nvidia'?"),
        ({"resources": {"ours": {"pattern": "("}}}, "ours.pattern: not a regular expression"),
    ],
)
def test_a_mistaken_addition_is_rejected(vendor, words):
    with pytest.raises(ManifestError, match=re.escape(words)):
        load(cuda=vendor)


@pytest.mark.parametrize(
    ("definition", "model"),
    [
        ("vendor", tables.VendorRows),
        ("resource", tables.ResourceRow),
        ("labeller", tables.LabellerRow),
        ("driver", tables.DraDriverRow),
        ("product", tables.ProductRow),
    ],
)
def test_the_chart_accepts_the_fields_that_the_operator_does(definition, model):
    schema = json.loads((ROOT / "charts/omnistage/values.schema.json").read_text())
    assert set(schema["definitions"][definition]["properties"]) == set(
        model.model_json_schema()["properties"]
    )


def test_a_vendors_label_value_matches_the_product_that_lists_it():
    for platform, spelling in {"cuda": "nvidia", "rocm": "amd", "npu": "ascend", "xpu": "intel"}.items():
        vendor = TABLE.vendor(platform)
        key, resource = vendor.labellers[spelling].product[0], devices.default_resource(platform, TABLE)
        for name, row in vendor.products.items():
            for value in row.labelled.get(spelling, []):
                offer = fleet.offer(node({resource: 1}, {key: value}))
                assert devices.is_product(offer, value), value
                assert devices.is_product(offer, name), value
