"""Applies the chart's CRDs from a hook's pod: `python3 apply_crds.py CRDS_FOLDER ACCOUNT_FOLDER`.

The values may name the image of any release, so this script needs nothing from the image but Python itself.
"""

import http.client
import json
import os
import ssl
import sys
from pathlib import Path

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
# The field manager is Helm's, because a later `helm install` would conflict with any other.
_QUERY = "fieldManager=helm&force=true&fieldValidation=Strict"


def main(folder: Path, account: Path) -> None:
    server = http.client.HTTPSConnection(
        os.environ["KUBERNETES_SERVICE_HOST"],
        int(os.environ["KUBERNETES_SERVICE_PORT"]),
        context=ssl.create_default_context(cafile=account / "ca.crt"),
        timeout=60,
    )
    headers = {
        "Authorization": f"Bearer {(account / 'token').read_text().strip()}",
        "Content-Type": "application/apply-patch+yaml",
    }
    for file in sorted(folder.glob("*.yaml")):
        server.request("PATCH", f"{_CRDS}/{file.stem}?{_QUERY}", file.read_bytes(), headers)
        response = server.getresponse()
        body = response.read()
        if response.status >= 300:
            sys.exit(f"The API server rejected the CRD {file.stem}: {json.loads(body)['message']}")
        print(f"Applied the CRD {file.stem}.")


if __name__ == "__main__":
    try:
        main(*map(Path, sys.argv[1:]))
    except OSError as error:
        sys.exit(f"Cannot apply the CRDs: {error}")
