"""detops tune: its workloads, its search and its verdicts."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from support.backends import CPU_TARGETS, ROOT, VARIANTS

from tvm_detops.compiler.link import find_linker, link
from tvm_detops.compiler.logs import Logs
from tvm_detops.compiler.lowering import compile_variant, make_tir
from tvm_detops.compiler.records import USUAL, Trial, read_trials
from tvm_detops.compiler.tuning.database import Database
from tvm_detops.compiler.tuning.runner import Contest, Library, LocalCall, Measurement, WrongAnswerError, measure
from tvm_detops.compiler.tuning.search import Search
from tvm_detops.compiler.tuning.tasks import Task
from tvm_detops.compiler.tuning.trials import FRESH_INPUTS
from tvm_detops.compiler.tuning.tuner import Tuner
from tvm_detops.pipelines import load_pipeline
from tvm_detops.pipelines._archives import read_heads
from tvm_detops.pipelines._fixed_call import model_variant
from tvm_detops.pipelines._presets import find_pipeline
from tvm_detops.runtime import host
from tvm_detops.runtime.log_order import RECORDS, WORKLOADS, log_folder
from tvm_detops.runtime.targets import load_target
from tvm_detops.schedules import Knob
from tvm_detops.schedules.spaces import default_knobs, search_space
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.registry import KERNELS, all_variants
from tvm_detops.spec.signature import Tensor
from tvm_detops.spec.variants import LARGEST, best_variant
from tvm_detops.workloads import buckets
from tvm_detops.workloads.arguments import corrupt, workloads
from tvm_detops.workloads.request import Request
from tvm_detops.workloads.saved import Sample, calls_on

HOST = load_target(CPU_TARGETS[-1])
GENERAL, SMALL = KERNELS["nms"].variants
FACE = ROOT / "examples" / "face"


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.name)
def test_every_variant_has_workloads_that_reach_it(variant):
    made, signature = workloads(variant, 1), KERNELS[variant.kernel].plan.arguments[:-1]
    assert len(made) == 2 * sum(workload.is_timed for workload in made) >= 4
    for workload in made:
        for argument, value in zip(signature, workload.arguments, strict=True):
            if isinstance(argument, Tensor):
                assert (value.dtype, value.ndim) == (argument.dtype, len(argument.shape)), argument.name
                assert any(value is output for output in workload.outputs) == argument.is_output


@pytest.mark.slow
@pytest.mark.parametrize(
    "variant",
    [one for one in all_variants() if buckets.axes(one) or buckets.fixed_shapes(one)],
    ids=lambda one: one.name,
)
def test_every_bucket_has_workloads_and_so_has_a_size_between_two(variant):
    task = Task(variant, HOST, buckets.axes(variant))
    between = [task.bucket(axis, (sizes[-2] + sizes[-1]) // 2) for axis, sizes in task.axes.items()]
    for bucket in *task.buckets.values(), *between, *buckets.fixed_shapes(variant):
        assert {workload.is_timed for workload in workloads(bucket, 1)} == {True, False}


def test_corrupting_touches_only_copies_of_unrestricted_floats():
    values, counts = np.linspace(0, 1, 1000, dtype=np.float32), np.arange(3)
    call = corrupt(Request("nms", [values, [values], values, counts], {}, restricted=(2,)), np.random.default_rng(0))
    for corrupted in call.tensors[0], call.tensors[1][0]:
        assert np.isnan(corrupted).any() and np.isinf(corrupted).any() and len(np.unique(corrupted)) < 20
    assert call.tensors[2] is values and call.tensors[3] is counts and np.isfinite(values).all()


SPACE = {"window": Knob(8, (4, 8, 16)), "batch": Knob(64, (32, 64, 128))}
BOXES = {"boxes": [2000, 4000, 16_000, 64_000]}


class Simulation:
    """A workshop whose times come from `seconds(knobs, boxes, seed)`. Code depends only on the `effective` knobs."""

    builders, target = 1, HOST

    def __init__(self, seconds, effective=tuple(SPACE)):
        self._seconds, self._effective, self.raced = seconds, effective, []

    def build_all(self, orders):
        pass

    def reference(self, variant):
        return variant, {}

    def library(self, variant, knobs):
        own = default_knobs(SPACE) | knobs
        return Library(json.dumps({name: own[name] for name in self._effective}), variant.symbol)

    def race(self, candidate, rival, sized, seed, repeats):
        self.raced.append(knobs := json.loads(candidate.path))
        pair = knobs, json.loads(rival.path)
        sizes = [one.nearest("boxes", 3000) for one in sized]
        return [[Measurement(*(self._seconds(one, size, seed) for one in pair))] for size in sizes]


def simulate(workshop, folder, budget=9, deadline=math.inf, borderland=None, fixed=(), **default):
    task = Task(GENERAL, HOST, BOXES, fixed, borderland=borderland)
    for one in task, *task.fixed:
        one.traces.space, one.traces.default = SPACE, default_knobs(SPACE) | default
    tuner = Tuner(workshop, Database(folder, HOST, "a CPU", fresh=False), Logs(HOST, []), [task], seed=1)
    return tuner.tune(task, budget, deadline, lambda: None)


def test_a_small_space_is_searched_whole_and_its_winner_is_what_a_build_takes(tmp_path):
    workshop = Simulation(lambda knobs, *_: 0.8 if knobs == {"window": 16, "batch": 32} else 1.0)
    [choice], new, rejected = simulate(workshop, tmp_path, budget=100)
    assert (choice.gain, choice.least_gain, choice.trials, new, rejected) == (1.25, 1.25, 9, 9, [])
    knobs, origin = Logs(HOST, [tmp_path]).setting(GENERAL)
    assert (knobs["window"], knobs["batch"], origin) == (16, 32, "tuned")


@pytest.mark.parametrize(
    "seconds",
    [
        lambda knobs, boxes, seed: 0.98 if knobs["window"] == 4 else 1.0,
        lambda knobs, boxes, seed: 0.5 if knobs["window"] == 4 and seed != FRESH_INPUTS else 1.0,
        lambda knobs, boxes, seed: (1.05 if boxes == 4000 else 0.93) if knobs["window"] == 4 else 1.0,
    ],
    ids=["within the noise", "not on fresh inputs", "at one bucket's cost"],
)
def test_the_default_stands_against_a_win(seconds, tmp_path):
    [choice] = simulate(Simulation(seconds), tmp_path).choices
    assert (choice.knobs, choice.gain) == ({}, 0)
    assert Logs(HOST, [tmp_path]).setting(GENERAL).origin == "default: nothing beat it"


def test_a_winner_that_has_become_the_default_claims_no_gain(tmp_path):
    winner = {"window": 16, "batch": 32}
    workshop = Simulation(lambda knobs, *_: 0.8 if knobs == winner else 1.0)
    assert simulate(workshop, tmp_path).choices[0].gain == 1.25
    [choice] = simulate(workshop, tmp_path, **winner).choices
    assert (choice.knobs, choice.gain) == ({}, 0)


def test_the_defaults_code_is_timed_once_and_never_beats_itself(tmp_path):
    luck = iter(0.5**power for power in range(100, 0, -1))
    workshop = Simulation(lambda *_: next(luck), effective=())
    [choice], new, _ = simulate(workshop, tmp_path)
    assert (choice.knobs, choice.gain, new, len(workshop.raced)) == ({}, 0, 9, 1)


def test_buckets_that_agree_make_one_band_whose_edge_is_found(tmp_path):
    def seconds(knobs, boxes, seed):
        return (0.8 if boxes >= 9000 else 1.2) if knobs["batch"] == 128 else 1.0

    general, band = simulate(Simulation(seconds), tmp_path).choices
    least, most = band.shapes["boxes"]
    assert (general.knobs, band.knobs["batch"], band.knobs["window"], band.gain) == ({}, 128, 8, 1.25)
    assert 9000 <= least < 11_000 and most == LARGEST
    assert Logs(HOST, [tmp_path]).with_bands([GENERAL]) == [band, GENERAL]


@pytest.mark.parametrize(("is_in_band", "gain"), [(lambda boxes: boxes < 2500, 2), (lambda boxes: boxes > 9000, 1.6)])
def test_a_fixed_shape_takes_sizes_only_from_what_it_beat(is_in_band, gain, tmp_path):
    class WithFixed(Simulation):
        def library(self, variant, knobs):
            own = {"batch": knobs.get("batch", 64), "is_fixed": "images" in variant.fixed}
            return Library(json.dumps(own), variant.symbol)

    def seconds(knobs, boxes, seed):
        return 0.5 if knobs["is_fixed"] else (0.8 if is_in_band(boxes) else 1.2) if knobs["batch"] == 128 else 1.0

    choices = simulate(WithFixed(seconds), tmp_path, fixed=[GENERAL.narrowed(images=(1, 1))]).choices
    general, band, fixed = choices
    served = [best_variant(choices, {"images": 1, "boxes": boxes}) for boxes in (2000, 64_000)]
    assert served == [band if is_in_band(2000) else general, fixed] and fixed.gain == gain


def test_the_strategy_for_few_boxes_gets_a_band_as_far_as_it_wins(tmp_path):
    class WithPairs(Simulation):
        def library(self, variant, knobs):
            return Library(json.dumps({"all_pairs": knobs.get("all_pairs", 0)}), variant.symbol)

    borderland = buckets.borderland(GENERAL)
    assert borderland.span("boxes")[0] == SMALL.span("boxes")[1] + 1
    workshop = WithPairs(lambda knobs, boxes, seed: boxes / 400 if knobs["all_pairs"] else 1.0)
    _, band = simulate(workshop, tmp_path, budget=1, borderland=borderland).choices
    least, most = band.shapes["boxes"]
    assert least == 193 and 320 < most < 400 and Logs(HOST, [tmp_path]).setting(band).is_tuned


def test_a_band_must_gain_a_tenth(tmp_path):
    def seconds(knobs, boxes, seed):
        return (0.93 if boxes >= 9000 else 1.2) if knobs["batch"] == 128 else 1.0

    assert len(simulate(Simulation(seconds), tmp_path).choices) == 1


def test_a_search_ends_at_its_deadline_and_resumes_after_a_kill(tmp_path):
    workshop, log = Simulation(lambda *_: 1.0), log_folder(tmp_path, HOST.name, "a CPU") / RECORDS
    assert simulate(workshop, tmp_path, deadline=0).new == 4
    log.write_bytes(log.read_bytes() + b'[0, [[[["GetSBl')
    assert simulate(workshop, tmp_path).new == 5 and len(workshop.raced) == len(read_trials(log.parent)) == 9
    logged = log.read_bytes()
    assert simulate(workshop, tmp_path).new == 0 and log.read_bytes() == logged


def test_time_is_shared_by_weight_and_what_was_never_finished_comes_first(tmp_path):
    done, light, heavy = Task(GENERAL, HOST, weight=8), Task(SMALL, HOST), Task(VARIANTS[-1], HOST, weight=3)
    simulate(workshop := Simulation(lambda *_: 1.0), tmp_path)
    tuner = Tuner(workshop, Database(tmp_path, HOST, "a CPU", fresh=False), Logs(HOST, []), [], seed=1)
    tasks, deadlines = zip(*tuner.schedule([done, light, heavy], 32, 1.2e7), strict=True)
    assert tasks == (heavy, light, done)
    assert np.subtract(deadlines, deadlines[-1]) == pytest.approx([-9e6, -1.2e7 * 8 / 9, 0], rel=1e-3)
    assert [task for task, _ in tuner.schedule([done, light, heavy], 32, 0)] == [heavy]


def test_a_rejected_candidate_is_not_logged_and_nothing_measured_is_a_failure(tmp_path):
    def seconds(knobs, *_):
        if knobs["window"] in wrong:
            raise DetopsError("its answers differ")
        return 1.0

    wrong = [4]
    _, new, rejected = simulate(Simulation(seconds), tmp_path)
    assert (new, len(rejected)) == (6, 3) and "its answers differ" in rejected[0]
    assert {trial.knobs["window"] for trial in read_trials(log_folder(tmp_path, HOST.name, "a CPU"))} == {8, 16}
    wrong = [8]
    with pytest.raises(DetopsError, match=r"nothing was measured for nms\.general: its answers differ"):
        simulate(Simulation(seconds), tmp_path / "other")


def test_wrong_answers_are_noticed(tmp_path, monkeypatch):
    from tvm_detops.kernels.boxes import Box

    def library(name):
        link(compile_variant(iou, HOST, default_knobs(search_space(iou, HOST))), find_linker(HOST), tmp_path / name)
        return Library(str(tmp_path / name), iou.symbol)

    iou = KERNELS["box_iou"].variants[0]
    right = library("right.so")
    monkeypatch.setattr(Box, "area", lambda box: (box.width() + 1.0) * (box.height() + 1.0))
    assert len(measure([iou], workloads, Contest(right, right, right), 1, 1, LocalCall)[0]) == 3
    with pytest.raises(WrongAnswerError):
        measure([iou], workloads, Contest(library("wrong.so"), right, right), 1, 1, LocalCall)


def test_the_cost_model_carries_what_a_knob_does_at_a_size_over_to_another_kernel():
    seen, unseen = (Task(KERNELS[name].variants[0], HOST, BOXES) for name in ("nms", "nms_classes"))
    search, default = Search([seen, unseen], seed=1), seen.traces.default
    few, many = "boxes_2000", "boxes_64000"
    for batch, times in {32: (0.6, 1.3), 64: (1, 1), 128: (1.3, 0.6)}.items():
        shares = dict(zip((few, many), times, strict=True))
        search.learn((seen, default | {"batch": batch, "window": window}, shares) for window in (4, 8, 16))
    best = [search.propose(unseen, bucket, default, [default], 1)[0]["batch"] for bucket in (few, many)]
    assert best == [32, 128]


@pytest.mark.parametrize(
    ("kernel", "changes"),
    [
        ("prior_box", {"tile_rows": 4, "tile_vectors": 2}),
        ("box_iou", {"tile_rows": 4, "tile_vectors": 2}),
        ("roi_align_avg_float32", {"lanes": 4, "sums": 2}),
        ("masks", {"lanes": 8, "planes_outside": 1}),
    ],
)
def test_a_dense_kernels_record_is_a_schedule_that_metaschedule_replays(kernel, changes, tmp_path):
    from tvm.s_tir import Schedule
    from tvm.s_tir import meta_schedule as ms

    for changed, seconds in ({}, 2e-6), (changes, 1e-6):  # in two runs
        traces, database = Task(KERNELS[kernel].variants[0], HOST).traces, Database(tmp_path, HOST, "a CPU", False)
        database.add(traces, Trial(traces.variant.name, tiled := traces.default | changed, {USUAL: seconds}))
    assert [trial.knobs for trial in read_trials(database.folder)] == [traces.default, tiled]
    assert len((database.folder / WORKLOADS).read_text().splitlines()) == 1
    records = ms.database.JSONDatabase(work_dir=str(database.folder)).get_all_tuning_records()
    record = min(records, key=lambda record: float(record.run_secs[0]))
    record.trace.apply_to_schedule(best := Schedule(record.workload.mod), remove_postproc=False)
    for function in best.mod["main"].without_attr("loops"), make_tir(traces.variant, HOST, tiled):
        assert "in T.unroll(2)" in function.script() and f"in T.vectorized({tiled['lanes']})" in function.script()


@pytest.mark.slow
def test_the_command_tunes_resumes_and_prunes(command, tmp_path):
    folder, tune = log_folder(tmp_path / "tuning_logs", HOST.name, host.cpu_name()), ("tune", "--only", SMALL.name)
    command(*tune, "--trials", 2)
    first = [trial.knobs for trial in read_trials(folder)]
    report = command(*tune, "--trials", 4)
    assert [trial.knobs for trial in read_trials(folder)[:2]] == first
    assert [SMALL.name, "4", "2", "0"] in [line.split()[:4] for line in report.splitlines()]
    setting = Logs(HOST, [tmp_path / "tuning_logs"]).setting(SMALL)
    assert setting.origin in ("tuned", "default: nothing beat it")
    command(*tune, "--trials", 2, "--prune")
    assert Logs(HOST, [tmp_path / "tuning_logs"]).setting(SMALL) == setting
    assert setting.knobs in [trial.knobs for trial in read_trials(folder)]


@pytest.mark.slow
def test_a_model_is_tuned_on_its_saved_outputs_within_a_time_budget(command, tmp_path):
    model = "--pipeline", FACE / "pipeline.toml", "--heads", FACE / "heads.npz"
    report = command("tune", *model, "--minutes", 1e-6, "--trials", 2)
    [name] = {trial.variant for trial in read_trials(log_folder(Path("tuning_logs"), HOST.name, host.cpu_name()))}
    assert "The time ran out" in report and not name.endswith(".general")
    assert re.search(rf"{name} \((tuned|default: nothing beat it)\)", command("build", *model, "-n"))


def test_saved_outputs_give_each_seed_a_slightly_other_frame():
    heads, variant = read_heads(FACE / "heads.npz"), model_variant(load_pipeline(FACE / "pipeline.toml"))
    samples = {variant.name: [Sample(find_pipeline(str(FACE / "pipeline.toml")), FACE / "heads.npz")]}
    [first], [second] = (calls_on(samples, variant, np.random.default_rng(seed)) for seed in (1, 2))
    for saved, one, other in zip(heads, first.tensors, second.tensors, strict=True):
        assert one.dtype == saved.dtype and np.allclose(one, saved, rtol=0.021) and not np.array_equal(one, other)


def test_what_cannot_be_tuned_is_named(command):
    foreign = "aarch64" if HOST.architecture == "x86_64" else "x86-64-v2"
    assert "cannot be tuned on this machine" in command("tune", foreign, status=1)
    assert "did you mean 'nms.small'" in command("tune", "--only", "nms.smal", status=1)
    assert "one --heads for each --pipeline" in command("tune", "--heads", FACE / "heads.npz", status=1)
    assert "does not fit" in command("tune", "--pipeline", "yolov8", "--heads", FACE / "heads.npz", status=1)
