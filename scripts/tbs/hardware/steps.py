# SPDX-License-Identifier: GPL-2.0-only
"""What a hardware report runs, and in which order."""

import dataclasses
import io
import json
import tarfile
from collections.abc import Sequence

from tbs import tap
from tbs.hardware.host import BUNDLE, Host, Job, running, wait

TESTS = BUNDLE / "kselftest/drivers/thunderbolt"
# As in the selftests' settings.
SECONDS = 1800

SIZES = "--size=4K,64K,1M,36M"
QUICK = "--workload=one-way,exchange --amount=4M --pool-size=2M --rounds=20"
VERBS = "--transport=verbs-send,verbs-write,verbs-read"
# For each benchmark, its runs and those of the short form.
BENCHES = {
    "bench": ((f"--transport=pool-kernel,pool-user,rw {SIZES}",
               "--transport=pool-kernel --workload=exchange,pattern "
               "--spin=50"), "--transport=pool-kernel,rw"),
    "bench_tcp": ((f"--transport=tcp {SIZES}",), "--transport=tcp"),
    "bench_verbs": ((f"{VERBS} --workload=one-way,two-way {SIZES}",
                     "--transport=verbs-send --workload=exchange,pattern "
                     "--spin=50"), "--transport=verbs-send"),
    # Pools always use credits, so this takes read() and write().
    "bench_no_credits": ((f"--transport=rw {SIZES}",), "--transport=rw"),
}
SHARED = ("bench_tcp", "bench_verbs")
# RFC 2544 sets these aside for benchmarks.
ADDRESSES = ("198.18.0.1", "198.18.0.2")
NO_RDMA = "exit status 77"
QUICK_TESTS = ("trunk_transfer", "sizes_1_rail")
QUICK_ROUNDS = "3"


@dataclasses.dataclass
class Step:
    """A selftest program with its cases, or else the benchmark."""

    name: str
    program: Sequence[str] = ()
    # It can leave a controller hung until the next boot.
    risky: bool = False
    result: str = "not run"
    failed: bool = False
    output: str = ""
    # The benchmark's, as the JSON of "tbstream bench" has them.
    figures: list[dict[str, str | float]] = dataclasses.field(
        default_factory=list)


def _probe(name: str, *cases: str, risky: bool = False) -> Step:
    return Step(name, ("hardware_probe", *cases), risky)


def _test(name: str) -> Step:
    if name.startswith("trunk_transfer"):
        return Step(name, (name, "-no_credits"))
    # Plain streams send to absent readers, and their tests unbind drivers.
    return Step(name, (name,), name.startswith("stream_"))


def plan(quick: bool) -> list[Step]:
    """List the steps. What can hang a controller comes last."""
    names = [line.partition(":")[2] for line in
             (BUNDLE / "kselftest/kselftest-list.txt").read_text().split()]
    tests = [Step(QUICK_TESTS[0], QUICK_TESTS)] if quick else [
        *(_test(name) for name in names if not name.startswith("fuzz_")),
        Step("transfer_no_credits", ("trunk_transfer", "no_credits"), True)]
    return [
        _probe("probes", "link", "ring0_latency", "ring0_loss",
               "idle_after_stop", "credits"),
        Step("bench"),
        *map(Step, SHARED),
        Step("gpu_hip", ("gpu_hip",)),
        *(step for step in tests if not step.risky),
        _probe("probe_no_credits", "no_credits", risky=True),
        Step("bench_no_credits", risky=True),
        _probe("probe_first_grant", "first_grant", risky=True),
        *(step for step in tests if step.risky),
        _probe("restart", "restart_*", risky=True),
    ]


def _selftest(step: Step, peer: Host, quick: bool) -> None:
    program, *cases = step.program
    if not (TESTS / program).exists():
        step.result = "not run: it is not in the bundle"
        return
    env = {"REMOTE_TYPE": "ssh", "REMOTE_ARGS": peer.destination,
           **({"TB_PROBE_ROUNDS": QUICK_ROUNDS} if quick else {})}
    try:
        with running() as jobs:
            jobs.append(Job([TESTS / program, *cases], env))
            problem = wait(jobs, SECONDS)
    finally:
        step.output = "".join(job.output() for job in jobs)

    tally = tap.count(program, step.output.splitlines())
    step.result = str(tally)
    # 4 means that every case was skipped.
    if problem not in ("", "exit status 4") and not tally.failed:
        step.result += f", but {problem}"
        step.failed = True
    step.failed |= bool(tally.failed)


def _bench_arguments(step: Step, host: int, quick: bool) -> list[str]:
    runs, short = BENCHES[step.name]
    settings = f"--credits={int(not step.risky)}"
    options = f"--role={'ab'[host]}"
    if step.name in SHARED:
        settings += f" --shared --address={ADDRESSES[host]}/30"
        options += f" --{'connect' if host else 'listen'}={ADDRESSES[0]}"
    return [settings, *(f"{run} {options}" for run in
                        ([f"{short} {QUICK}"] if quick else runs))]


def _bench(step: Step, hosts: Sequence[Host], quick: bool) -> None:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in "tbstream", "verbs":
            archive.add(BUNDLE / name, name)
    feed = packed.getvalue()
    with running() as jobs:
        for index, host in enumerate(hosts):
            jobs.append(Job(host.script(
                "bench.sh", str(len(feed)),
                *_bench_arguments(step, index, quick)), feed=feed))
        problem = wait(jobs, SECONDS)
    if problem == NO_RDMA:
        step.result = "not run: a host lacks the RDMA device or libibverbs"
        return

    for host, job in zip(hosts, jobs):
        for line in job.output().splitlines():
            if not line.startswith("{"):
                step.output += f"{host.name}: {line}\n"
            # Only the clock of the host that sends first covers a whole run.
            elif host is hosts[0]:
                run = json.loads(line)
                step.figures += [row | {"spin_us": run["spin_us"]}
                                 for row in run["results"]]
    step.failed = bool(problem)
    step.result = f"failed: {problem}" if problem else "measured"


def run(step: Step, hosts: Sequence[Host], quick: bool) -> None:
    """Run a step and fill in its results."""
    if step.program:
        _selftest(step, hosts[1], quick)
    else:
        _bench(step, hosts, quick)


def link_works(hosts: Sequence[Host]) -> bool:
    """Tell whether any rail still carries data."""
    step = _probe("link", "link")
    run(step, hosts, True)
    return bool(tap.count("", step.output.splitlines()).passed)
