"""Provides build/bin/chromium for the tests: the host's Chromium, or else Debian's, in a chroot."""

import shlex
import shutil

from hack import host, paths
from hack.install import debian
from hack.install.console import print_step
from hack.stamps import Stamp

PACKAGES = ["chromium", "fonts-dejavu-core"]
# The mounts end with the browser. Its driver shares /tmp with it, and talks to it through inherited pipes.
SCRIPT = """\
#!/bin/sh
exec unshare --mount sh -ec '
    for each in dev proc sys tmp; do mount --rbind "/$each" "$0/$each"; done
    exec chroot "$0" env HOME=/tmp TMPDIR=/tmp chromium "$@"
' {root} "$@"
"""


def install() -> None:
    host_chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    stamp = Stamp(paths.BUILD / "browser.stamp", host_chromium or SCRIPT, *PACKAGES)
    if stamp.is_current() and paths.CHROMIUM.exists() and (host_chromium or paths.BROWSER_ROOT.exists()):
        return
    paths.CHROMIUM.unlink(missing_ok=True)
    if host_chromium:
        paths.CHROMIUM.symlink_to(host_chromium)
    elif host.unsupported_reason():
        print_step("Leaving out Chromium: put it on PATH to test the playground")
        return
    else:
        shutil.rmtree(paths.BROWSER_ROOT, ignore_errors=True)
        debian.extend_base(paths.BROWSER_ROOT, PACKAGES)
        paths.CHROMIUM.write_text(SCRIPT.format(root=shlex.quote(str(paths.BROWSER_ROOT))))
        paths.CHROMIUM.chmod(0o755)
    stamp.write()
