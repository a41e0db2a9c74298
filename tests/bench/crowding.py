"""The crowd jobs: what grows with the number of ranks that share a checkpoint."""

import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from contestants import Cost

COMMIT, RESUME = "rank 0's commit", "one rank's resume"
RESIZE = "one rank's resume at another size"
RANKS = (4, 64, 1024)
WEIGHTS = 300  # As in a model of 8 billion parameters. AdamW adds twice as many moments.


@dataclass
class Crowd:
    program: Path
    ranks: int
    weights: int
    figures: dict[str, str] = field(default_factory=dict)  # Those of the last turn.

    def run(self, job: str, folder: Path) -> dict[str, float]:
        command = [self.program, job, str(self.ranks), str(self.weights), folder]
        return json.loads(subprocess.check_output(command))

    def take_turn(self, folder: Path) -> dict[str, Cost]:
        commands = {COMMIT: "save", RESUME: "resume", RESIZE: "resize"}
        jobs = {job: self.run(command, folder) for job, command in commands.items()}
        checkpoint = folder / "checkpoint-1"
        self.figures = {
            "Files": f"{len(list(checkpoint.iterdir())):,}",
            "Manifest (kB)": f"{(checkpoint / 'ckpt.json').stat().st_size / 1e3:.0f}",
            "Exchanges in a save": str(jobs[COMMIT]["exchanges"]),
            "Bytes that a rank gives to them": str(jobs[COMMIT]["bytes_sent"]),
        }
        for job, usage in jobs.items():
            self.figures[f"{job}: CPU (s)"] = f"{usage['cpu']:.3f}"
            self.figures[f"{job}: read (MB)"] = f"{usage['bytes_read'] / 1e6:.1f}"
        return {job: Cost(used["seconds"], int(used["extra_bytes"])) for job, used in jobs.items()}
