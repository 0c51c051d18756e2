import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import torch


def statuses(outcome):
    return dict(zip(outcome.rows["impl"], outcome.rows["status"], strict=True))


def test_wrong_kernels_are_never_ranked(cli, faulty):
    wrong = ["one_nan", "zeroes_a_tile", "leaves_empty", "writes_only_once", "changes_input"]
    outcome = cli("sizes=1024", "iterations=quick", *faulty("right", *wrong))
    expected = dict.fromkeys(["cublas", "ours", "right"], "ok") | dict.fromkeys(wrong, "wrong")
    assert statuses(outcome) == expected
    assert outcome.rows["speedup"].notna().sum() == 3


def test_an_illegal_access_poisons_nothing_after_it(cli, faulty):
    impls = faulty("illegal_access", "runs_out_of_memory", "right")
    rows = cli("sizes=[256,512]", "iterations=quick", *impls).rows
    assert list(rows["status"]) == ["ok", "ok", "crashed", "oom", "ok"] * 2
    assert "illegal" in rows["reason"][2]


def test_sizes_that_the_card_cannot_do(cli):
    outcome = cli("workload=gemm", "precision=int8", "sizes=[8x64x64,2000000,256]")
    assert list(outcome.rows["status"]) == ["skipped", "oom", "ok"]


def test_evidence_and_environment(cli):
    outcome = cli(
        *("workload=gemm", "sizes=1024", "trace=true", "+workload.impls.mine=torch:matmul"),
        *("+workload.expect.cublas={gemm|nvjet:1}", "+workload.expect.mine={no_such_kernel:1}"),
    )
    assert statuses(outcome) == {"cublas": "ok", "mine": "wrong"}
    (trace,) = (outcome.run / "artifacts").glob("*cublas-trace.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    assert any(event.get("cat") == "kernel" for event in events)
    hardware = json.loads((outcome.run / "environment.json").read_text())["hardware"]
    assert hardware["sm_count"] == torch.cuda.get_device_properties(0).multi_processor_count
    assert hardware["power_limit_w"] > 0
    assert hardware["top_clock_mhz"] > 0


def test_two_runs_take_turns(cli):
    command = ("workload=gemm", "sizes=256", "iterations=sustained", "iterations.seconds=3")
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(lambda out: cli(*command, f"out={out}"), "ab"))
    assert [outcome.code for outcome in outcomes] == [0, 0]
    assert any("Waiting for GPU" in outcome.err for outcome in outcomes)


def test_doctor_tries_every_timer_and_precision(cli):
    lines = [line.split() for line in cli("doctor").out.splitlines()]
    works = {
        words[1]: words[2]
        for words in lines
        if words and words[0] in ("timer", "precision", "kernel")
    }
    assert {
        works[name] for name in ("kernel", "events", "graph", "wall", "fp32", "CUDA", "Triton")
    } == {"yes"}
    assert len(works) == 15


def test_a_job_per_gpu(cli):
    done = cli("workload=gemm", "sizes=256", "seed=0,1", "parallel=all", "-m", "iterations=quick")
    cards = [torch.cuda.get_device_properties(device) for device in done.rows["device"]]
    assert list(done.rows["status"]) == ["ok", "ok"]
    assert list(done.rows["gpu_uuid"]) == [str(card.uuid) for card in cards]


def test_the_hosts_clock_never_times_a_process_that_has_profiled(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os\n"
        "def gemm(a, b):\n"
        "    open(f'pid-{len(a)}-{os.getpid()}', 'w').close()\n"
        "    return a @ b\n"
    )
    job = "workload=gemm", "precision=bf16", "sizes=[64,128]", "+workload.impls.mine=mine.py:gemm"
    assert set(cli(*job, "timer=wall", "iterations=quick").rows["status"]) == {"ok"}
    first, second = ({f.name.split("-")[2] for f in tmp_path.glob(f"pid-{n}-*")} for n in (64, 128))
    assert first and second and not first & second
