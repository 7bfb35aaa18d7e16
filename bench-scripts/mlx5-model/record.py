"""Measures every tool in every case, and rewrites results/mlx5-cost.json."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from counting import CASES, MLX5, PING_CASES, UCX, by_callgrind, by_ping, by_step, can_run, floor_case

RESULT = Path(__file__).resolve().parents[2] / "results" / "mlx5-cost.json"


def first_match(pattern: str, command: list[str]) -> str | None:
    """The exit status is ignored, since perftest's is 1 after it has printed its version."""
    if not shutil.which(command[0]):
        return None
    printed = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    found = re.search(pattern, printed)
    return found[1] if found else None


def loaded_rdma_core() -> str | None:
    """The library's file name ends in the release, and the loader knows which file LD_LIBRARY_PATH selects."""
    library = first_match(r"libmlx5\.so\.1 => (\S+)", [MLX5.run, "sh", "-c", 'ldd "$(command -v floor)"'])
    return ".".join(Path(library).resolve().name.split(".")[-2:]) if library else None


def describe_setting(binary: str) -> dict[str, object]:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "measured_on": "the mlx5 model, and for SRD the EFA model",
        "machine": {"cpu": cpu[1] if cpu else None, "cpus": os.cpu_count()},
        "versions": {
            "rdmabench": first_match(r"rdmabench (\S+)", [*shlex.split(binary), "--version"]),
            "perftest": first_match(r"Version: (\S+)", ["ib_write_bw", "--version"]),
            "ucx": first_match(r"(\d+\.\d+\.\d+)", ["ucx_info", "-v"]),
            "rdma-core": loaded_rdma_core(),
            "valgrind": first_match(r"valgrind-(\S+)", ["valgrind", "--version"]),
        },
    }


def case_for(command: str, case: str) -> str:
    return floor_case(case) if command.startswith("floor ") else case


def instructions(command: str, case: str) -> object:
    return round(by_callgrind(command, case_for(command, case)).instructions, 1)


def steps(command: str, case: str) -> object:
    return {name: round(count, 3) for name, count in asdict(by_step(command, case_for(command, case))).items()}


def ping(command: str, case: str) -> object:
    return {name: round(count, 1) for name, count in asdict(by_ping(command, case)).items()}


def table(cases: list[str], tools: dict[str, str], measure: Callable[[str, str], object]) -> dict[str, object]:
    def row(case: str) -> dict[str, object]:
        cells = {name: measure(command, case) for name, command in tools.items() if can_run(command, case)}
        print(f"{case}: {cells}", file=sys.stderr)
        return cells

    with ThreadPoolExecutor(max_workers=2) as pool:
        return dict(zip(cases, pool.map(row, cases), strict=True))


def by_method(command: str) -> dict[str, str]:
    return {f"rdmabench {method}": f"{command} --posting {method}" for method in ("direct", "wr", "send")}


def write(binary: str) -> None:
    peers = {"perftest": "ib_{}_bw", "floor": "floor {}"}
    ucx = {"ucx": UCX} if shutil.which(UCX) else {}
    ours = by_method(f"{binary} {{}}-bw")
    # The trap flag takes seconds for each cell of a provider's path, so perftest stands for those.
    stepped = peers | {"rdmabench direct": ours["rdmabench direct"]}
    figures = describe_setting(binary) | {
        "instructions_per_message": table(CASES, peers | ucx | ours, instructions),
        "steps_per_message": table(CASES, stepped, steps),
        "instructions_per_ping": table(PING_CASES, {"perftest": "ib_{}_lat"} | by_method(f"{binary} {{}}-lat"), ping),
    }
    RESULT.write_text(json.dumps(figures, indent=2) + "\n")
    print(f"Wrote {RESULT}")
