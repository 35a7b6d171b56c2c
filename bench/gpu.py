"""Measures the GPU targets, beside PyTorch's layer-by-layer offload. scripts/gpu-check runs this."""

import argparse
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from checkpoints import write_safetensors
from noria import _core
from noria.sizes import MiB
from run import NORIA, CaseFailed, run_for_json
from shapes import SHAPES

PEERS = ["accelerate", "airllm"]
PASSES = 4


def watching_vram(work: Callable[[], Any]) -> tuple[Any, str]:
    """Returns work's result, and the most that it added to the card's memory as the driver sees it."""
    if shutil.which("nvidia-smi") is None:
        return work(), "not measured"
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    idle = int(subprocess.check_output(query))
    with subprocess.Popen([*query, "--loop-ms=50"], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            result = work()
        finally:
            watcher.terminate()
        readings = [int(line) for line in watcher.communicate()[0].split()]
    return result, _core.format_size((max([idle, *readings]) - idle) * MiB)


def describe_speed(result: Any) -> str:
    def rate(phase: Any) -> str:
        share = f" ({phase['share_of_limit']:.0%} of the limit)" if "share_of_limit" in phase else ""
        return f"{phase['tokens_per_s']:.3g} tokens/s{share}"

    return f"decode {rate(result['decode'])}, prefill {rate(result['prefill'])}"


def describe_answer(result: Any) -> str:
    return f"generates; peak resident size {_core.format_size(result['stats']['peak_memory_bytes'])}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder on a real disk, with 35 GB free")
    parser.add_argument("--seconds", type=float, default=400, help="cases that would end later are stopped")
    parser.add_argument("--rehearse", action="store_true", help="tiny shapes, and peers on the CPU")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds
    failed = []

    def report(case: str, command: Sequence[object], describe: Callable[[Any], str]) -> None:
        try:
            result, vram = watching_vram(
                lambda: run_for_json(command, options.work / "log.txt", deadline - time.monotonic())
            )
            print(f"| {case} | {describe(result)} | {vram} |", flush=True)
        except CaseFailed as error:
            failed.append(case)
            print(f"| {case} | {error} | |", flush=True)

    def model(shape: str, sparse: bool) -> Path:
        config = SHAPES["tiny" if options.rehearse else shape]
        return write_safetensors(options.work / "models" / shape, config, sparse)

    def bench(*flags: object) -> list[object]:
        return [
            *NORIA,
            "bench",
            dense,
            "--json",
            "--vram",
            "4G",
            "--max-tokens",
            PASSES,
            "--prompt-tokens",
            prompt,
            *flags,
        ]

    dense = model("8b", sparse=False)
    prompt = 32 if options.rehearse else 4096
    if options.rehearse:
        print("A rehearsal: every shape is tiny, and the figures mean nothing.")
    print(f"| Case (prefill of {prompt} tokens) | Result | Peak VRAM |\n|---|---|--:|")
    report("8B in RAM, cuda, 4G", bench("--device", "cuda"), describe_speed)
    report("8B on disk, cuda, 4G", bench("--device", "cuda", "--memory", "3G"), describe_speed)
    report("8B in RAM, auto, 4G", bench("--device", "auto"), describe_speed)
    report(
        "8B in RAM, cuda, 4G, Turing path",
        ["env", "NORIA_CUDA_TURING=1", *bench("--device", "cuda")],
        describe_speed,
    )
    for shape in ("70b", "405b"):
        flags = ["--json", "--device", "cuda", "--vram", "2G", "--memory", "4G", "--max-tokens", 1]
        report(
            f"{shape.upper()}, sparse, cuda, 2G",
            [*NORIA, "run", model(shape, True), "5 6 7", *flags],
            describe_answer,
        )
    for peer in PEERS:
        script = Path(__file__).with_name("peer.py")
        device = "cpu" if options.rehearse else "cuda:0"
        report(
            f"8B, {peer}",
            [sys.executable, script, peer, dense, _core.thread_count(), prompt, PASSES, device],
            describe_speed,
        )
    if failed:
        raise SystemExit(f"not measured: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
