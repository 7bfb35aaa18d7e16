"""Runs a tool on a model and counts what one end spends on an 8-byte message."""

import os
import re
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Model:
    run: str
    variable: str
    """How the names of its environment variables start."""
    flags: tuple[str, ...] = ()
    """What every tool needs on it."""


SCRIPTS = Path(__file__).resolve().parents[1]
MLX5 = Model(str(SCRIPTS / "mlx5-model" / "run"), "MLX5_MODEL")
EFA = Model(str(SCRIPTS / "efa-model" / "run"), "EFA_MODEL", ("-x", "0"))
WINDOW = "-model: window "
VERBS = ("write", "send", "read")
SHAPES = ("", "-l 32 -Q 32", "-l 1 -Q 64", "-l 1 -Q 1", "-q 16")
# A case is a verb and perftest's flags. `receive` is the server of a send test.
CASES = [f"{verb} {shape}".strip() for verb in VERBS for shape in SHAPES] + ["receive"]
TRANSPORTS = ("XRC", "DC")
CASES += [f"{case} -c {transport}" for transport in TRANSPORTS for case in (*VERBS, "write -l 1 -Q 1", "receive")]
PING_CASES = [*VERBS, *(f"{verb} -c {transport}" for transport in TRANSPORTS for verb in VERBS)]
# These run on the EFA model. Debian's perftest and libefa have no writes on SRD.
CASES += [f"{case} -c SRD" for case in ("send", "read", "read -l 1", "read -l 32", "receive")]
PING_CASES += ["send -c SRD", "read -c SRD"]

# UCX has other flags than perftest and no lists, so it takes only the default case of write.
UCX = "ucx_perftest"


@dataclass(frozen=True)
class Profile:
    """Callgrind's count for a message."""

    instructions: float
    own: float
    """The share that is in no library."""


@dataclass(frozen=True)
class Steps:
    """The trap flag's exact count for a message."""

    instructions: float
    locked: float
    fences: float
    doorbells: float


@dataclass(frozen=True)
class Ping:
    """The trap flag's exact count for a ping."""

    sample: float
    """From the last reading of the clock before the doorbell to the first one after it."""
    iteration: float
    clock_readings: float


def build_model() -> None:
    for model in (MLX5, EFA):
        subprocess.run([model.run, "true"], check=True)


def can_run(command: str, case: str) -> bool:
    if command == UCX:
        return case == "write"
    if command.startswith("floor "):
        return not case.startswith("receive") and not {"-q", "-c"} & set(case.split())
    if "-c SRD" in case:
        return "--posting direct" not in command and not ("--posting send" in command and case.startswith("read"))
    return not ("--posting send" in command and "-c DC" in case)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def await_listener(server: subprocess.Popen[str], port: int) -> None:
    """Stock perftest's client does not retry, so its server must be listening first."""
    tables = [table for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists()]
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        if any(re.search(rf":{port:04X} \S+ 0A ", table.read_text()) for table in tables):
            return
        time.sleep(0.01)


def read_window(end: subprocess.Popen[str], finishes: bool) -> str:
    """Returns the model's line of counts. An end that finishes must also succeed."""
    assert end.stdout
    deadline = threading.Timer(300, end.kill)
    deadline.daemon = True
    deadline.start()
    printed = ""
    for line in end.stdout:
        printed += line
        if WINDOW in line and not finishes:
            break
    failed = finishes and end.wait() != 0
    deadline.cancel()
    if failed or WINDOW not in printed:
        raise SystemExit(f"cost: this failed or was too short to count: {end.args!r}\n{printed}")
    return printed.split(WINDOW)[1].splitlines()[0]


def count_window(argv: list[str], mode: str, wrapper: list[str], measure_server: bool = False) -> dict[str, int]:
    """Runs one end in this mode, on an adapter of the pair's own, and returns what the model counted."""
    ends: list[subprocess.Popen[str]] = []
    model = EFA if "SRD" in argv else MLX5
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(model.variable)}

    def start(measured: bool, *more: str) -> subprocess.Popen[str]:
        settings = {model.variable: mode if measured else "thread", f"{model.variable}_FABRIC": fabric.name}
        # A ping needs a peer that answers it. A stream must not depend on how fast its peer is.
        # UCX would take a receive that the sink has filled for a malformed message.
        if mode != "ping":
            settings[f"{model.variable}_SINK"] = "sends" if argv[0] == UCX else "all"
        line = [model.run, *(wrapper if measured else []), *argv, *model.flags, *more]
        env = inherited | settings
        ends.append(subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env))
        return ends[-1]

    with tempfile.NamedTemporaryFile() as fabric:
        try:
            if argv[0] == "floor":
                measured = start(True)
            else:
                port = free_port()
                server = start(measure_server, "-p", str(port))
                await_listener(server, port)
                client = start(not measure_server, "-p", str(port), "127.0.0.1")
                measured = server if measure_server else client
            # UCX ends a test by waiting for a last write, which a sink never delivers.
            window = read_window(measured, finishes=argv[0] != UCX)
        finally:
            for end in ends:
                end.kill()
                end.wait()
    return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", window)}


def count_stream(command: str, case: str, mode: str, messages: int, wrapper: list[str]) -> dict[str, int]:
    verb, *flags = case.split()
    if "-q" in flags:
        # -n counts for each QP. Twice the share keeps the window clear of the run's end, as polls are far apart.
        messages = 2 * messages // int(flags[flags.index("-q") + 1])
    if command == UCX:
        argv = [UCX, "-d", "mlx5_0:1", "-x", "rc_mlx5", "-w", "0", "-f", "-t", "put_bw", "-D", "short"]
    else:
        argv = [*shlex.split(command.replace("{}", "send" if verb == "receive" else verb)), "-t", "128", *flags]
        if argv[0] != "floor":
            argv += ["-F", "-N"]
    return count_window([*argv, "-s", "8", "-n", str(messages)], mode, wrapper, measure_server=verb == "receive")


def costs_by_object(profile: Path) -> Counter[str]:
    costs: Counter[str] = Counter()
    name = ""
    lines = iter(profile.read_text().splitlines())
    for line in lines:
        if line.startswith("ob="):
            name = Path(line[3:]).name
        elif line.startswith("calls="):
            next(lines)  # It repeats what the callee cost.
        elif line[:1].isdigit():
            costs[name] += sum(map(int, line.split()[1:]))
    return costs


def by_callgrind(command: str, case: str) -> Profile:
    with tempfile.TemporaryDirectory() as folder:
        callgrind = [
            *("valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={folder}/profile"),
            *("--compress-strings=no", "--compress-pos=no"),
            # The model resumes after faults, which needs exact registers at each access to memory.
            *("--px-default=allregs-at-mem-access", "--px-file-backed=allregs-at-mem-access"),
            *("--toggle-collect=model_fault", "--collect-atstart=yes"),
        ]
        messages = count_stream(command, case, "callgrind", 51_200, callgrind)["messages"]
        costs = costs_by_object(Path(folder, "profile.1"))  # The first dump is the window.
    del costs["model.so"]
    own = sum(cost for name, cost in costs.items() if ".so" not in name)
    return Profile(sum(costs.values()) / messages, own / messages)


def by_step(command: str, case: str) -> Steps:
    counts = count_stream(command, case, "step", 5120, [])
    return Steps(*(counts[name] / counts["messages"] for name in ("instructions", "locked", "fences", "doorbells")))


def by_ping(command: str, case: str) -> Ping:
    verb, *flags = case.split()
    argv = [*shlex.split(command.replace("{}", verb)), *flags, "-F", "-s", "8", "-n", "640"]
    counts = count_window(argv, "ping", [])
    if not counts["samples"]:
        raise SystemExit(f"cost: {shlex.join(argv)} never read the cycle counter, so its samples cannot be found")
    pings = counts["messages"]
    return Ping(counts["sampled"] / counts["samples"], counts["instructions"] / pings, counts["readings"] / pings)


def floor_case(case: str) -> str:
    """Floor pushes a lone WQE by BlueFlame, as the provider and rdmabench do, only when it is asked to."""
    return f"{case} -B" if " -l 1 " in case else case
