"""Carries compiled kernels from one stage pod to the next, as an archive on the model cache's volume.

The compilers themselves write only to the pod's own /tmp. Sharing their folders would let pods race on a
network file system, fail on a read-only volume, and inherit what a killed pod left half written. The files
are also code, so an archive is signed with the pipeline's token: nobody else who can write to the volume can
make a pod run anything. A failure here costs only the time to compile.
"""

import getpass
import hmac
import os
import platform
import shutil
import tarfile
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from omnistage_api import wiring

_DIGEST = "sha256"
_SIGNATURE_BYTES = 32
_BLOCK_BYTES = 1 << 20
_RESTORED_MARKER = ".compile-cache-restored"
_ABANDONED_SECONDS = 3600


class CompileCache:
    """The archive of one pod's compile caches. It does nothing if the environment names no archive."""

    def __init__(self, token_file: Path, report: Callable[[str], None]) -> None:
        archive = os.environ.get(wiring.COMPILE_ARCHIVE_VARIABLE)
        self._archive = Path(archive) if archive else None
        self._token_file = token_file
        self._report = report
        self._home = Path.home()
        self._marker = self._home / _RESTORED_MARKER
        self._was_restored = False

    def restore(self) -> None:
        """Unpack the archive. Call this before any engine starts.

        If the pod's previous container restored the archive and never became ready, the archive may be the
        cause. This container then starts with no cache.
        """
        if not self._archive:
            return
        try:
            if self._marker.exists():
                self._discard()
            else:
                self._unpack(self._archive)
        except FileNotFoundError:
            pass
        except (OSError, tarfile.TarError) as error:
            self._report(f"The compile cache {self._archive} cannot be read: {error}")
            self._discard()

    def save(self) -> None:
        """Write the archive, unless this container restored it. Call this once the pod is ready."""
        if not self._archive:
            return
        try:
            self._marker.unlink(missing_ok=True)
            if self._was_restored:
                return
            folders = [folder for folder in _folders() if (self._home / folder).is_dir()]
            if folders:
                self._pack(self._archive, folders)
                self._report(f"Saved the compile cache to {self._archive}")
        except (OSError, tarfile.TarError) as error:
            self._report(f"The compile cache cannot be saved to {self._archive}: {error}")

    def save_in_background(self) -> None:
        """Save on a daemon thread, so that a slow volume delays neither requests nor the pod's exit."""
        threading.Thread(target=self.save, name="compile-cache", daemon=True).start()

    def _unpack(self, archive: Path) -> None:
        # Verify and unpack a private copy, because the original could be replaced between those two steps.
        with archive.open("rb") as source, tempfile.TemporaryFile(dir=self._home) as copy:
            signature = source.read(_SIGNATURE_BYTES)
            shutil.copyfileobj(source, copy)
            copy.seek(0)
            if not hmac.compare_digest(signature, self._sign(copy)):
                self._report(f"The compile cache {archive} is not for this pod, and is ignored")
                return
            copy.seek(0)
            self._marker.touch()
            with tarfile.open(fileobj=copy) as files:
                files.extraction_filter = getattr(tarfile, "tar_filter", None)
                files.extractall(self._home)
        self._was_restored = True
        self._report(f"Restored the compile cache from {archive}")

    def _pack(self, archive: Path, folders: list[str]) -> None:
        archive.parent.mkdir(parents=True, exist_ok=True)
        for leftover in archive.parent.glob(f"{archive.name}.*.partial"):
            if time.time() - leftover.stat().st_mtime > _ABANDONED_SECONDS:
                leftover.unlink(missing_ok=True)
        partial = archive.with_name(f"{archive.name}.{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as target, tempfile.TemporaryFile(dir=self._home) as copy:
                with tarfile.open(fileobj=copy, mode="w") as files:
                    for folder in folders:
                        files.add(self._home / folder, folder)
                copy.seek(0)
                target.write(self._sign(copy))
                copy.seek(0)
                shutil.copyfileobj(copy, target)
            partial.replace(archive)
        finally:
            partial.unlink(missing_ok=True)

    def _discard(self) -> None:
        for folder in _folders():
            shutil.rmtree(self._home / folder, ignore_errors=True)

    def _sign(self, contents: BinaryIO) -> bytes:
        """Return the archive's signature.

        It also covers the compile key and the CPU, so an archive that was compiled for others does not
        verify.
        """
        purpose = f"compile cache\0{os.environ.get(wiring.COMPILE_KEY_VARIABLE)}\0{_cpu_description()}\0"
        signer = hmac.new(self._token_file.read_bytes(), purpose.encode(), _DIGEST)
        while block := contents.read(_BLOCK_BYTES):
            signer.update(block)
        return signer.digest()


def _folders() -> list[str]:
    """Return the compilers' default cache folders, relative to the home folder, which in a pod is also /tmp.

    The rest of vLLM's cache is left out, because it has facts about the node, such as which GPUs are peers.
    """
    return [
        ".cache/vllm/torch_compile_cache",
        ".cache/vllm/deep_gemm",
        ".cache/flashinfer",
        ".triton/cache",
        f"torchinductor_{getpass.getuser()}",
    ]


def _cpu_description() -> str:
    """Return the CPU's architecture and features, for which Inductor compiles host code."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return platform.machine() + next((line for line in lines if line.startswith(("flags", "Features"))), "")
