"""`make gpu-compile`: compiles every kernel of the five pretrained networks, and reads the result. It needs no GPU."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import NamedTuple

from benchmarks.gpu.families import NETWORKS, plan_of
from cnn_mr.backends import Precision
from cnn_mr.backends.cuda import compiler
from cnn_mr.backends.cuda.launch import Launch
from cnn_mr.backends.cuda.launches import compiled, launches
from cnn_mr.graph.plan import Goal, Plan, backward_calls, forward_calls

TARGETS: dict[str, Sequence[Precision]] = {
    "sm_75": ["float32"],
    "sm_80": ["float32", "bfloat16"],
    "sm_90": ["float32", "bfloat16"],
}


class Compiled(NamedTuple):
    """`local_bytes` are each kernel's spills and stack frame."""

    local_bytes: dict[str, int]
    cubin: bytes


def launches_of(plan: Plan, goal: Goal, precision: Precision) -> list[Launch]:
    lowered = plan.lowered(goal)
    [calls] = compiled(((*forward_calls(lowered), *backward_calls(lowered)),), precision)
    return [launch for launch in launches(calls) if isinstance(launch, Launch)]


def compiled_for(architecture: str, source: str) -> Compiled:
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    from_cupy = ["-ftz=true", "--device-as-default-execution-space", f"-arch={architecture}"]
    try:
        nvrtc.compileProgram(program, [*compiler.OPTIONS, *from_cupy, "--ptxas-options=-v"])
    finally:
        log = nvrtc.getProgramLog(program)
        if re.search(r"\b(warning|error)\b", log):
            raise RuntimeError(log)
    usage = re.findall(r"properties for (\w+)\n.*?(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    cubin = nvrtc.getCUBIN(program) + b"\0"  # CuPy drops the last byte, as it would a string's.
    return Compiled({name: int(frame) + int(spilled) for name, frame, spilled in usage}, cubin)


def disassembled(cubin: bytes) -> dict[str, str]:
    [nvdisasm] = (file.locate() for file in metadata.files("nvidia-cuda-nvdisasm") or [] if file.name == "nvdisasm")
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        _, *parts = re.split(r"\n\.text\.(\w+):", subprocess.check_output([nvdisasm, "-c", file.name], text=True))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def faults(architecture: str, module: dict[str, Launch]) -> list[str]:
    result = compiled_for(architecture, compiler.source_of(module) if module else compiler.ordinary_kernels())
    found = [f"{name} has {size} bytes of local memory" for name, size in result.local_bytes.items() if size]
    found += [f"{name} was not compiled" for name in module.keys() - result.local_bytes.keys()]
    in_bfloat16 = [
        name for name, launch in module.items() if re.search(r"Product<Conv\w+<[^>]+>, Array<Half", launch.definition)
    ]
    code = disassembled(result.cubin) if in_bfloat16 else {}
    for name in in_bfloat16:
        if "HMMA.16816.F32.BF16" not in code[name]:
            found.append(f"{name} does not use tensor cores")
        if {".128" in copy for copy in re.findall(r"LDGSTS\S*", code[name])} != {True}:
            found.append(f"{name} does not load its tiles 16 bytes at a time")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS)
    parser.add_argument("--target", action="append", choices=TARGETS)
    options, failed = parser.parse_args(), False
    # Training from scratch, fine-tuning, and scoring.
    plans = [(plan_of(name, frozen), Goal.TRAIN) for name in options.networks for frozen in (False, True)]
    plans += [(plan_of(name), Goal.SCORE) for name in options.networks]
    for architecture in options.target or TARGETS:
        for precision in TARGETS[architecture]:
            modules = compiler.modules_of([launch for plan in plans for launch in launches_of(*plan, precision)])
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                tasks = [pool.submit(faults, architecture, module) for module in ({}, *modules)]
            found = [fault for task in tasks for fault in task.result()]
            summary = f"{architecture}, {precision}: {sum(map(len, modules))} specialised kernels, {len(found)} faults"
            print(summary, *found, sep="\n  ", flush=True)
            failed |= bool(found)
    sys.exit(failed)


if __name__ == "__main__":
    main()
