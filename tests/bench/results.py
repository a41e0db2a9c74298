"""What a run of the benchmark has measured, and on what, kept in a JSON file."""

import json
import os
import platform
import re
import statistics
import subprocess
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

from contestants import Cost

Results = dict[str, dict[str, list[Cost]]]  # By job, and then by contestant.

PEERS = re.compile(
    r"torch|numpy|safetensors|fastsafetensors|tensorizer|runai.model.streamer|orbax.checkpoint"
    r"|zipnn|zstandard|boto3|s3torchconnector",
    re.IGNORECASE,
)


def best(costs: list[Cost]) -> float:
    return min(cost.seconds for cost in costs)


def median(costs: list[Cost]) -> float:
    return statistics.median(cost.seconds for cost in costs)


def hardware(folder: Path) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    filesystem = subprocess.check_output(["df", "--output=fstype", folder], text=True).split()[-1]
    return (
        f"{len(os.sched_getaffinity(0))} CPUs ({models[0] if models else platform.machine()}), "
        f"{memory / 2**30:.0f} GiB of memory, {filesystem}"
    )


def versions() -> str:
    peers = {f"{d.name} {d.version}" for d in metadata.distributions() if PEERS.fullmatch(d.name)}
    ours = subprocess.check_output([os.environ["CKPT"], "--version"], text=True).strip()
    system = f"Linux {platform.release()}, Python {platform.python_version()}"
    return ", ".join([f"lib{ours}", system, *sorted(peers)])


def dump(value: object) -> str:
    return json.dumps(value, default=asdict, indent=1) + "\n"


def parse(text: str) -> dict:
    def revive(fields: dict) -> object:
        return Cost(**fields) if "seconds" in fields else fields

    return json.loads(text, object_hook=revive)


@dataclass
class Record:
    hardware: str
    versions: str
    shrink: int
    rounds: int
    parts: dict[str, Results] = field(default_factory=dict)

    @property
    def results(self) -> Results:
        return {job: costs for part in self.parts.values() for job, costs in part.items()}

    def write(self, path: Path) -> None:
        unfinished = path.with_suffix(".new")
        unfinished.write_text(dump(vars(self)))
        unfinished.replace(path)

    @staticmethod
    def read(path: Path) -> "Record":
        return Record(**parse(path.read_text()))
