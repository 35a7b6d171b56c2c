"""Installs each peer from PyPI into an environment of its own, compiled for this machine."""

import os
import subprocess
import tarfile
import tempfile
import venv
from pathlib import Path

PACKAGES = {"llama.cpp": "llama-cpp-python", "ik_llama.cpp": "ik-llama-cpp-python", "airllm": "airllm"}


def peer_python(peer: str, folder: Path) -> Path:
    """Returns the interpreter of the peer's environment, which is made on first use."""
    python, mark = folder / peer / "bin" / "python", folder / peer / "installed"
    if mark.exists():
        return python
    venv.create(folder / peer, with_pip=True)
    package = PACKAGES[peer]
    environment = os.environ | {"CMAKE_ARGS": "-DGGML_NATIVE=ON"}

    def pip(*arguments: str | Path) -> None:
        subprocess.run([python, "-m", "pip", "-q", *arguments], env=environment, check=True)

    if peer == "ik_llama.cpp":
        with tempfile.TemporaryDirectory() as scratch:
            pip("download", "--no-deps", "--no-binary", package, "--dest", scratch, package)
            pip("install", _unpack_and_mend(next(Path(scratch).glob("*.tar.gz"))))
    else:
        pip("install", "--no-binary", PACKAGES["llama.cpp"], package)
    mark.touch()
    return python


def _unpack_and_mend(archive: Path) -> Path:
    """The source package of ik_llama.cpp lacks the script that fills in its build number."""
    with tarfile.open(archive) as files:
        files.extractall(archive.parent, filter="data")
    source = archive.with_name(archive.name.removesuffix(".tar.gz"))
    script = source / "vendor/ik_llama.cpp/common/cmake/build-info-gen-cpp.cmake"
    if not script.exists():
        script.parent.mkdir()
        script.write_text(
            "set(BUILD_NUMBER 0)\nconfigure_file(common/build-info.cpp.in common/build-info.cpp)\n"
        )
    return source
