"""A run of the tuner: its tasks in turn, each with its share of the time."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tvm_detops.compiler.choices import Choice, choices_among
from tvm_detops.compiler.folders import WORK_PREFIX, locked
from tvm_detops.compiler.logs import Logs
from tvm_detops.compiler.records import USUAL, Trial
from tvm_detops.compiler.tuning.database import Database
from tvm_detops.compiler.tuning.runner import Workloads
from tvm_detops.compiler.tuning.search import Search
from tvm_detops.compiler.tuning.sweeps import Sweep, read_sweep
from tvm_detops.compiler.tuning.tasks import Task
from tvm_detops.compiler.tuning.trials import Trials
from tvm_detops.compiler.tuning.verdicts import Jury
from tvm_detops.compiler.tuning.workshop import Machine, Workshop
from tvm_detops.runtime import places
from tvm_detops.schedules.spaces import Knobs, fits
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.registry import KERNELS, all_variants
from tvm_detops.spec.targets import AnyTarget

SEARCH_SHARE = 0.8  # of a task's time; the rest is for timing its leaders again


class Outcome(NamedTuple):
    choices: list[Choice]  # for the variant itself, and then for its bands
    new: int  # trials in this run
    rejected: list[str]  # why each failed candidate did


class Tuner:
    """The cost model learns from the logged trials of all `tasks`, whichever of them are then tuned."""

    def __init__(self, workshop: Workshop, database: Database, logs: Logs, tasks: Sequence[Task], seed: int) -> None:
        self.database, self._workshop, self._logs = database, workshop, logs
        searches = [one for task in tasks for one in (task, *task.fixed)]
        self._search = Search(searches, seed)
        self._search.learn((task, *result) for task in searches for result in task.results(database.trials))

    def schedule(self, tasks: Sequence[Task], budget: int, seconds: float) -> Iterator[tuple[Task, float]]:
        """Each task with its deadline, until the time is over. Those that were never finished come first, by weight.

        What one leaves of its share goes to the rest.
        """
        end = time.monotonic() + seconds
        pending = sorted(tasks, key=lambda task: (bool(self.database.chosen(task.variant)), -task.weight))
        weights = [0 if self._is_finished(task, budget) else task.weight for task in pending]
        for index, task in enumerate(pending):
            if not weights[index]:
                yield task, math.inf
            elif (now := time.monotonic()) < end or not index:
                yield task, now + (end - now) * weights[index] / sum(weights[index:])

    def _is_finished(self, task: Task, budget: int) -> bool:
        counts = [len(one.own(self.database.trials)) for one in (task, *task.fixed)]
        sizes = [math.prod(len(knob.options) for knob in one.traces.space.values()) for one in (task, *task.fixed)]
        chosen = self.database.chosen(task.variant)
        is_searched = all(count >= min(size, budget) for count, size in zip(counts, sizes, strict=True))
        if not is_searched or not chosen:
            return False
        own, default = chosen[0], task.traces.default
        is_default = all(own.knobs.get(name, value) == value for name, value in default.items())
        has_stale_gain = own.gain > 0 and is_default  # a winner that has since become the default
        return own.trials >= sum(counts) and not has_stale_gain

    def tune(self, task: Task, budget: int, deadline: float, on_trial: Callable[[], None]) -> Outcome:
        """Goes on until the log holds `budget` trials of the variant or all that there are, or until the deadline."""
        if self._is_finished(task, budget):
            return Outcome(self.database.chosen(task.variant), 0, [])
        searches, start = [Trials(one, self._workshop, self.database) for one in (task, *task.fixed)], time.monotonic()
        for number, trials in enumerate(searches, 1):
            end = start + (deadline - start) * SEARCH_SHARE * number / len(searches)
            trials.run(self._search, self._guesses(trials.task), budget, end, on_trial)
        own, *bands = Jury(self._workshop, searches[0]).choices(searches[1:])
        self.database.choose(choices := [replace(own, trials=sum(len(one.results) for one in searches)), *bands])
        return Outcome(choices, sum(one.new for one in searches), [why for one in searches for why in one.rejected])

    def _guesses(self, task: Task) -> Iterator[Knobs]:
        """What a build would give it now, and what was changed for the last winners with the same knobs."""
        yield from (self._logs.setting(one).knobs for one in self._logs.with_bands([task.variant]))
        stem, space = KERNELS[task.variant.kernel].stem, task.traces.space
        alike = [one for one in self.database.choices if one.knobs.keys() == space.keys()]
        for choice in sorted(alike, key=lambda one: KERNELS[one.kernel].stem == stem)[-2:]:
            yield choice.changes(self._workshop.target)


@contextmanager
def open_tuner(
    target: AnyTarget, machine: Machine, workloads: Workloads, tasks: Sequence[Task], logs: Path, fresh: bool, seed: int
) -> Iterator[Tuner]:
    with (
        locked(folder := logs / target.name),
        tempfile.TemporaryDirectory(prefix=WORK_PREFIX, dir=folder) as work,
        closing(Workshop(target, machine, workloads, Path(work).resolve())) as workshop,
    ):
        database = Database(logs, target, machine.name, fresh)
        yield Tuner(workshop, database, Logs(target, places.log_folders(logs), machine.name), tasks, seed)


def import_sweep(path: Path, target: AnyTarget, logs: Path, fresh: bool) -> Sweep:
    sweep, tasks = read_sweep(path), {variant.name: Task(variant, target) for variant in all_variants(for_gpu=True)}
    for one in sweep.trials:
        if one.variant not in tasks or not fits(one.knobs, tasks[one.variant].traces.space):
            raise DetopsError(f"{path} has knobs that {one.variant} does not take, {one.knobs}; pack a new kit")
    with locked(logs / target.name):
        database = Database(logs, target, sweep.card, fresh)
        for name in dict.fromkeys(one.variant for one in sweep.trials):
            task, own = tasks[name], [one for one in sweep.trials if one.variant == name]
            if not (logged := task.default_seconds(database.trials)):
                logged = {USUAL: min(one.default_seconds for one in own)}
                database.add(task.traces, Trial(name, task.traces.default, logged))
            for one in own:
                if (knobs := task.traces.default | one.knobs) != task.traces.default:
                    seconds = logged[USUAL] * one.seconds / one.default_seconds
                    database.add(task.traces, Trial(name, knobs, {USUAL: seconds}))
            database.choose([*choices_among(task.own(database.trials), target)])
    return sweep
