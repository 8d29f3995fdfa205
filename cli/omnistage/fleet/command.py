"""The `omnistage fleet` command."""

import argparse
import json
from datetime import UTC, datetime

from omnistage import operator_inputs
from omnistage.errors import check_name
from omnistage.fleet import report, text
from omnistage_api.v1alpha1.pipeline import NAMESPACE_PATTERN


def fleet(options: argparse.Namespace) -> None:
    check_name(options.namespace, NAMESPACE_PATTERN, "a namespace")
    snapshot = operator_inputs.snapshot(options, operator_inputs.values(options).table)
    content = report.build(snapshot, options.namespace, is_complete=not options.cluster)
    if options.output == "json":
        print(json.dumps(content, indent=2))
    else:
        print(text.render(content, options.namespace, datetime.now(UTC)))
