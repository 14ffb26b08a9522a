"""Writing one target's tuning log: a MetaSchedule database, and the machine that measured it."""

import json
from importlib import metadata
from pathlib import Path

from tvm.s_tir import meta_schedule as ms

from tvm_detops.compiler.logs import RECORDS, read_trials
from tvm_detops.compiler.tuning.search import Search
from tvm_detops.schedules.spaces import Knobs
from tvm_detops.spec.errors import DetopsError

MACHINE = "machine.json"


class Database:
    """The caller holds the folder's lock. Each trial is appended as it ends, so a killed run loses only one."""

    def __init__(self, folder: Path, cpu: str, fresh: bool) -> None:
        self.folder = folder
        for file in folder.glob("database_*.json"):
            text = b"" if fresh else file.read_bytes()
            if fresh or not text.endswith(b"\n"):
                file.write_bytes(text[: text.rfind(b"\n") + 1])  # drops the half line that a killed run left
        self._claim_for(cpu, has_trials=bool(read_trials(folder)))
        try:
            self._database = ms.database.JSONDatabase(work_dir=str(folder))
        except (RuntimeError, ValueError, TypeError) as error:
            raise DetopsError(f"{folder} is not a whole tuning log ({error}); start again with --fresh") from None

    def _claim_for(self, cpu: str, has_trials: bool) -> None:
        path = self.folder / MACHINE
        if has_trials and path.is_file() and json.dumps(cpu) not in path.read_text(encoding="utf-8"):
            raise DetopsError(
                f"{self.folder / RECORDS} was measured on another machine than this {cpu} (see {path}), and times "
                "cannot be mixed; keep your own logs with --logs FOLDER, or discard every variant's with --fresh"
            )
        path.write_text(json.dumps({"cpu": cpu, "apache-tvm": metadata.version("apache-tvm")}, indent=2) + "\n")

    def add(self, search: Search, knobs: Knobs, seconds: float) -> None:
        workload, trace = self._database.commit_workload(search.stub), search.candidate(knobs).sch.trace
        self._database.commit_tuning_record(ms.database.TuningRecord(trace, workload, [seconds], search.target, []))
