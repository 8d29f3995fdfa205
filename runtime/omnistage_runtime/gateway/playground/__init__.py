"""Serves the playground, a web page at `/` for trying the pipeline.

The page is a client of the public API, and needs no routes besides those for its files. `page.js` has a map
of its JavaScript modules.
"""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in Path(__file__).parent.iterdir() if path.suffix in _TYPES}

# The browser loads nothing from other origins, and Trusted Types prevent any string from becoming markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob:; "
    "media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)

router = APIRouter(include_in_schema=False)


@router.get("/")
def page() -> Response:
    return asset("index.html")


@router.get("/playground/{name}")
def asset(name: str) -> Response:
    path = _FILES.get(name)
    if path is None:
        raise HTTPException(404)
    headers = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}
    return Response(path.read_bytes(), headers=headers, media_type=_TYPES[path.suffix])
