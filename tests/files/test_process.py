"""ntsc as a guest in someone else's process."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
import torch
from support import counts, run
from threadpoolctl import threadpool_info, threadpool_limits

from ntsc import _memory
from ntsc._device import resolve_device
from ntsc._memory import check_memory
from ntsc._threads import cores, side_by_side, threads_for_blocks, torch_threads

MIB = 2**20


def in_new_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_overlapping_calls_leave_torch_and_blas_their_threads():
    first_began = threading.Event()
    second_began = threading.Event()

    @threads_for_blocks()
    def first():
        first_began.set()
        second_began.wait(10)

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(1) as pool:
            earlier = pool.submit(threadpool_limits, 2, "blas").result()
        with earlier:
            (other := threading.Thread(target=first)).start()
            first_began.wait(10)
            with threads_for_blocks():
                second_began.set()
                other.join()
                assert list(side_by_side(lambda _: torch.get_num_threads(), range(4))) == [1] * 4
                assert (cores(), blas_threads(), in_new_thread(torch.get_num_threads)) == (3, {1}, 3)
            assert (torch.get_num_threads(), blas_threads(), in_new_thread(torch.get_num_threads)) == (3, {2}, 3)
    finally:
        torch.set_num_threads(before)


@threads_for_blocks()
def wide_sum():
    with torch_threads(2):
        torch.ones(10**6).exp().sum()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_finishes():
    wide_sum()
    child = multiprocessing.get_context("fork").Process(target=wide_sum)
    child.start()
    child.join(30)
    status = child.exitcode
    child.kill()
    assert status == 0


@contextmanager
def unusual_settings():
    torch.set_default_dtype(torch.float64)
    torch.use_deterministic_algorithms(True)
    try:
        with torch.device("meta"), torch.inference_mode(), torch.autocast("cpu"):
            yield
            assert (torch.empty(0).dtype, torch.empty(0).is_meta, torch.is_grad_enabled()) == (
                torch.float64,
                True,
                False,
            )
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_default_dtype(torch.float32)


def test_the_callers_settings_reach_neither_the_call_nor_its_workers():
    def made(_):
        layer = torch.nn.Linear(2, 2)
        layer(torch.ones(1, 2)).sum().backward()
        tensors = [layer.weight.grad, torch.tensor([0.1]), torch.arange(3) / 2, torch.full((1,), 0.5)]
        doubles = [tensors[1].double() * 2, torch.as_tensor(np.ones(1)), torch.zeros(1, dtype=torch.float64)]
        return [(each.dtype, each.device.type) for each in tensors + doubles]

    expected = made(0)
    with unusual_settings(), torch_threads(2), threads_for_blocks():
        assert [made(0), *side_by_side(made, range(2))] == [expected] * 3
        assert in_new_thread(lambda: torch.empty(0).dtype) == torch.float64


def test_the_callers_settings_change_no_prediction():
    expected = run(counts(400, 40), device="cpu")
    with unusual_settings():
        np.testing.assert_array_equal(run(counts(400, 40), device="cpu"), expected)


def assert_room(mebibytes, message):
    check_memory(0.7 * mebibytes * MIB, "It", "")
    with pytest.raises(MemoryError, match=message):
        check_memory(1.3 * mebibytes * MIB, "It", "")


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        ("5:cpu,memory:/docker/1", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_the_limit_of_a_control_group_above_counts_and_cached_files_do_not(line, folder, files, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(f"3:pids:/\n{line}\n")
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / "step" / files[0]).write_text("max\n")
    (tmp_path / folder / files[0]).write_text(f"{500 * MIB}\n")
    (tmp_path / folder / files[1]).write_text(f"{480 * MIB}\n")
    (tmp_path / folder / "memory.stat").write_text(f"anon 5\n{files[2]} {80 * MIB}\n")
    monkeypatch.setattr(_memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(_memory, "CGROUP_ROOT", tmp_path)
    assert_room(100, "100 MiB is free under the limit of this container")


def test_the_limit_of_a_slurm_job_counts(monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", str((psutil.Process().memory_info().rss // MIB + 200) // 4))
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert_room(200, "Slurm")


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="needs limits on processes")
def test_the_limit_of_the_process_counts():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 400 * MIB, before[1]))
    try:
        assert_room(400, "ulimit")
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


def pretend_card(monkeypatch, card, built):
    answers = {"is_available": True, "device_count": 1, "get_device_capability": card, "get_arch_list": built.split()}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


@pytest.mark.parametrize(("card", "built"), [((8, 9), "sm_86"), ((12, 0), "sm_90 compute_90"), ((9, 0), "gfx90a")])
def test_a_card_that_the_build_runs_on_is_taken(card, built, monkeypatch):
    pretend_card(monkeypatch, card, built)
    assert resolve_device("auto").type == "cuda"


@pytest.mark.parametrize(("card", "built"), [((6, 1), "sm_75 compute_120"), ((12, 0), "sm_90 sm_100 compute_90a")])
def test_a_card_without_kernels_gives_way_to_the_cpu(card, built, monkeypatch):
    pretend_card(monkeypatch, card, built)
    with pytest.warns(UserWarning, match="no kernels"):
        assert resolve_device("auto").type == "cpu"
    with pytest.raises(ValueError, match="no kernels"):
        resolve_device("cuda")
