"""`inspect` on small samples, each of one situation."""

import gzip
import random

import pytest

from rackwright.errors import BadInput
from tests.unit.in_process import rackwright
from tests.unit.inspecting import faults, is_cut_short, read, verdicts


def ibstat(*ports):
    """A device for each of (card, state, link layer)."""
    return "".join(
        f"CA 'mlx5_{number}'\n\tCA type: MT4123\n\tNumber of ports: 1\n\tFirmware version: 20.39.1002\n"
        f"\tSystem image GUID: 0x{card:016x}\n\tPort 1:\n\t\tState: {state}\n"
        f"\t\tPhysical state: {'LinkUp' if state == 'Active' else 'Disabled'}\n\t\tRate: 200\n"
        f"\t\tPort GUID: 0x{number + 1:016x}\n\t\tLink layer: {layer}\n"
        for number, (card, state, layer) in enumerate(ports)
    )


UP, DOWN = ibstat((1, "Active", "InfiniBand")), ibstat((1, "Down", "InfiniBand"))


@pytest.mark.parametrize(
    ("cards", "verdict"),
    [
        pytest.param({1: "Active Down", 2: "Active Down"}, "warn", id="no second port is used"),
        pytest.param({1: "Active Active", 2: "Active Down"}, "fail", id="the other second port is used"),
        pytest.param({1: "Active", 2: "Down"}, "fail", id="a card of its own"),
    ],
)
def test_a_port_that_is_down(cards, verdict):
    ports = [(card, state, "InfiniBand") for card, states in cards.items() for state in states.split()]
    assert faults(ibstat(*ports)) == {"port-state": verdict}


def test_an_unused_infiniband_card_in_a_roce_server_only_warns():
    ports = [(card, "Active", "Ethernet") for card in range(1, 5)]
    assert faults(ibstat(*ports, (9, "Down", "InfiniBand"))) == {"port-state": "warn"}


def test_a_port_cut_before_its_link_layer_is_not_taken_for_infiniband():
    text = ibstat((1, "Active", "Ethernet")).partition("\t\tLink layer")[0]
    assert is_cut_short(read(text))
    assert read(text.replace("MT4123", "MT26428")).data["devices"]["mlx5_0"]["ports"]["1"]["link_layer"] == "InfiniBand"


def test_ibstat_cut_in_a_name():
    assert is_cut_short(read(f"{UP}CA 'mlx"))


@pytest.mark.parametrize(
    ("labels", "failing"), [(("a1: ", "a2: "), "a1"), (("0: ", "1: "), "rank 0")], ids=["pdsh", "srun"]
)
def test_hosts_whose_lines_are_mixed_are_judged_apart(labels, failing):
    pairs = zip(DOWN.splitlines(), UP.splitlines(), strict=True)
    found = read("".join(f"{labels[0]}{one}\n{labels[1]}{other}\n" for one, other in pairs))
    assert [r.host for r in found.results if r.verdict == "fail"] == [failing]
    assert len(found.data["hosts"]) == 2


def report(name="NVIDIA H100 PCIe", state="P0", load=0, generation=5, host=5, width=16, limit=350, slot=1):
    return f"""GPU 00000000:0{slot}:00.0
    Product Name : {name}
    PCIe Generation
        Max : 5
        Current : {generation}
        Host Max : {host}
    Link Width
        Max : 16x
        Current : {width}x
    Performance State : {state}
    Utilization
        Gpu : {load} %
    GPU Power Readings
        Current Power Limit : {limit}.00 W
        Default Power Limit : 350.00 W
    Fabric
        State : Completed
        Status : Success
    Processes : None
"""


@pytest.mark.parametrize(
    ("gpu", "verdict"),
    [
        pytest.param({"state": "P8", "generation": 1}, "pass", id="idle"),
        pytest.param({"load": 99, "generation": 4, "host": 4}, "pass", id="an older host"),
        pytest.param({"load": 99, "generation": 4}, "fail", id="slow under load"),
        pytest.param({"width": 8}, "fail", id="narrow"),
        pytest.param({"width": 4, "state": "P8"}, "warn", id="narrow and asleep"),
        pytest.param({"width": 8, "name": "Tesla T4"}, "pass", id="made for x8"),
    ],
)
def test_pcie_link(gpu, verdict):
    assert verdicts(read(report(**gpu)))["gpu-pcie-link"] == verdict


@pytest.mark.parametrize(("other", "verdict"), [("NVIDIA H100 PCIe", "fail"), ("NVIDIA L40S", "warn")])
def test_a_power_cap_is_compared_within_a_model(other, verdict):
    assert faults(report(limit=300) + report(other, slot=2)) == {"power-limit": verdict}


@pytest.mark.parametrize("end", ["Product Na", "State : Compl", "State : Completed\n", "Status : Succ"])
def test_half_a_line_of_a_report_is_no_fault(end):
    found = read(report().partition(end)[0] + end)
    assert is_cut_short(found)
    assert not verdicts(found, "fail", "pass")


def test_an_old_drivers_report_is_whole():
    assert not is_cut_short(read(report().replace("Processes", "Compute Processes")))


def test_a_report_with_no_gpu_says_nothing_of_ecc():
    assert verdicts(read("Attached GPUs : 8\n"))["ecc-mode"] == "unverified"


def test_xml_on_one_line_for_some_of_the_gpus():
    gpus = "".join(f'<gpu id="0000:0{n}:00.0">{"<value>1</value>" * 1000}</gpu>' for n in (1, 2))
    found = read(f"<nvidia_smi_log><attached_gpus>8</attached_gpus>{gpus}</nvidia_smi_log>")
    assert (found.data["gpu_count"], verdicts(found)["output-complete"]) == (2, "warn")


MATRIX = """\tGPU0\tGPU1\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID
GPU0\t X \tNV18\tPIX\tSYS\t0-71\t0,2-17\t\t2
GPU1\tNV18\t X \tSYS\tPIX\t72-143\t1,18-33\t\t18
NIC0\tPIX\tSYS\t X \tSYS
NIC1\tSYS\tPIX\tSYS\t X

NIC Legend:

  NIC0: mlx5_0
  NIC1: mlx5_1
"""
PEER_TO_PEER = " \tGPU0\tGPU1\t\n GPU0\tX\tOK\t\n GPU1\tOK\tX\t\n"


@pytest.mark.parametrize("before", ["", PEER_TO_PEER], ids=["alone", "after topo -p2p"])
def test_a_matrix_of_grace(before):
    found = read(before + MATRIX)
    assert found.data["gpus"]["GPU1"] == {"nearest_nics": ["mlx5_1"], "link_class": "PIX", "numa_node": 1}
    assert set(verdicts(found).values()) == {"pass"}


@pytest.mark.parametrize("rest", ["NIC1\tSYS", "  NIC1: "])
def test_a_matrix_cut_after_its_gpus(rest):
    assert is_cut_short(read(MATRIX.partition(rest)[0]))


def test_half_of_nv18_is_not_one_link():
    found = read("GPU0 GPU1 CPU Affinity\nGPU0 X NV1")
    assert is_cut_short(found)
    assert found.data["gpu0_gpu1_link"] is None


ROW = "  8589934592  2147483648  float  sum  -1", "  66000  130.00  227.50      0", "  66000  130.00  227.50      0"


def run(ranks=8, row=None):
    devices = "".join(
        f"#  Rank {n} Group 0 Pid 9 on box device {n} [0x07] NVIDIA A100-SXM4-40GB\n" for n in range(ranks)
    )
    summary = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 227.5\n"
    return f"# nThread 1 nGpus 1 validation: 1\n{devices}{row or ''.join(ROW)}\n{summary}"


@pytest.mark.parametrize(
    "between",
    ["", "[0]", "[1,0]<stdout>:", "box:9:9 [0] NCCL INFO Launch mode Parallel\n"],
    ids=["nothing", "mpich", "mpirun", "log"],
)
def test_what_lands_inside_a_row(between):
    found = read(run(row=between.join(ROW)))
    assert (found.data["peak_out_of_place_busbw"], found.data["wrong_count"]) == (227.5, 0)
    assert verdicts(found)["nccl-local"] == "pass"


def test_a_row_after_a_warning_with_a_time_stamp():
    warning = "[2025-03-01 10:00:00] box:9:9 [0] misc/ibvwrap.cc:9 NCCL WARN odd\n"
    assert read(run(row=warning + "".join(ROW))).data["result_rows"] == 1


@pytest.mark.parametrize(("algbw", "verdict"), [("60.00", "fail"), ("120.00", "not-applicable")])
def test_only_all_reduce_is_held_to_its_floor(algbw, verdict):
    assert verdicts(read(run().replace("130.00  227.50", f"{algbw}  105.00")))["nccl-local"] == verdict


@pytest.mark.parametrize(("halves", "rows"), [(1, 1), (2, 0)], ids=["trimmed to fit", "a run that died"])
def test_half_a_row(halves, rows):
    header = "#  size  count  type  redop  root" + "  time  algbw  busbw  #wrong" * halves
    assert read(run(row=f"{header}\n{ROW[0]}{ROW[1]}")).data["result_rows"] == rows


def test_wrong_values_fail():
    assert faults(run(row=f"{ROW[0]}{ROW[1]}{ROW[2][:-1]}3")) == {"nccl-values": "fail"}


@pytest.mark.parametrize(
    "said",
    [
        "box: Test CUDA failure common.cu:9 'invalid device ordinal'",
        "# nThread 1 nGpus 1\nNCCL failure common.cu:9 'internal error'",
        "# nThread 1 nGpus 1\nsrun: error: box: tasks 0-7: Exited with exit code 3",
    ],
)
def test_a_run_that_fails(said):
    assert read(said).data["failed"]


def test_jobs_that_mpirun_did_not_join():
    assert faults("$ mpirun -np 2 all_reduce_perf\n" + run(1) * 2) == {"nccl-ranks": "fail"}


@pytest.mark.parametrize(
    ("bad", "good"),
    [
        (DOWN, UP),
        ("NVSMI LOG\n" + report(width=8), "NVSMI LOG\n" + report()),
        (run().replace("130.00  227.50", "60.00  105.00"), run()),
    ],
    ids=["ibstat", "nvidia-smi", "nccl-tests"],
)
def test_a_later_run_does_not_hide_an_earlier_one(bad, good):
    found = read(bad + good)
    assert [r.host for r in found.results if r.verdict == "fail"] == ["saved (run 1)"]
    assert found.data["runs"] == [read(bad).data, read(good).data]


def log(*messages):
    return "".join(f"box:9:9 [0] NCCL INFO {message}\n" for message in messages)


CONNECTED = "Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/GDRDMA"


@pytest.mark.parametrize(
    ("messages", "verdict"),
    [
        (["NET/Socket : Using [0]eth0:10.0.0.1<0>", "NET/IB : Using [0]mlx5_0:1/IB"], "pass"),
        (["NET/OFI Selected Provider is efa", "Using network AWS Libfabric"], "pass"),
        (["NET/OFI Selected Provider is tcp", "Using network AWS Libfabric"], "fail"),
        (["Using network FastSocket"], "fail"),
        (["Using network Socket", "comm 0x1 rank 0 nranks 2 cudaDev 0"], "fail"),
        (["Using network Socket", "comm 0x1 rank 0 nranks 2 cudaDev 0", "comm 0x2 rank 1 nranks 2 cudaDev 1"], "warn"),
    ],
    ids=["sockets to start", "efa", "libfabric on tcp", "a socket plugin", "one of two nodes", "one node"],
)
def test_transport(messages, verdict):
    assert verdicts(read(log(*messages, "Connected all rings")))["nccl-transport"] == verdict


def test_a_log_in_which_a_rank_is_still_starting():
    started = log("rank 0 - Init START", "rank 1 - Init START", "rank 0 - Init COMPLETE")
    assert is_cut_short(read(started))
    assert not is_cut_short(read(started + log("rank 1 - Init COMPLETE")))


def test_half_a_connection_is_not_one_without_gpudirect():
    text = log(CONNECTED, "Connected all rings", CONNECTED)
    assert verdicts(read(text))["nccl-gpudirect"] == "pass"
    assert verdicts(read(text[:-4]))["nccl-gpudirect"] == "unverified"


@pytest.mark.parametrize(
    ("warning", "verdict"),
    [("NET/IB : Got completion from peer 10.0.0.2<4> with status=12", "fail"), ("Could not enable P2P", "warn")],
)
def test_nccl_warnings(warning, verdict):
    assert faults(f"box:9:9 [0] net_ib.cc:9 NCCL WARN {warning}\n") == {"nccl-warnings": verdict}


def test_a_log_beside_another_tools_table_is_a_log():
    assert read("size  algbw  busbw\n" + log(CONNECTED)).kind == "nccl-debug"


@pytest.mark.parametrize(
    "stamp",
    [
        "[   12.345678] ",
        "<4>[   12.345678] ",
        "[   12.345678][ T812] ",
        "[  +0.000012] ",
        "[Sat Mar  1 10:00:00 2025] ",
        "2025-03-01T10:00:00,123456+00:00 ",
        "4,812,12345678,-;",
        "Mar  1 10:00:00 box kernel: [   12.345678] ",
        "2025-03-01T10:00:00.123456Z box kernel: ",
    ],
)
def test_each_form_of_the_kernels_log(stamp):
    assert faults(f"{stamp}Out of memory: Killed process 9 (python)\n") == {"oom": "warn"}
    found = read(f"{stamp}NVRM: Xid (PCI:0000:3b:00): 79, pid=9, name=python, GPU has fallen off the bus.\n")
    assert (found.data["xid_codes"], found.data["lost_gpus"]) == ([79], ["0000:3b:00.0"])


SWITCH = "nvidia-nvswitch1: SXid (PCI:0000:86:00.0): "


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("NVRM: loading NVIDIA UNIX Open Kernel Module", {}),
        ("NVRM: Xid (PCI:0000:3b:00): 43, pid=9, Ch 00000008", {}),
        ("NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x62:0x40:1860)", {"driver-start": "fail"}),
        ("NVRM: API mismatch: the client has the version 570.1, but", {"driver-start": "warn"}),
        ("pcieport 0000:3a:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=x", {"pcie-errors": "fail"}),
        ("pcieport 0000:3a:00.0: PCIe Bus Error: severity=Corrected, type=x", {"pcie-errors": "warn"}),
        (f"{SWITCH}20034, Fatal, Link 3 LTSSM Fault Up", {"sxid": "fail"}),
        (f"{SWITCH}10003, Host_unhandled_interrupt", {"sxid": "warn"}),
    ],
)
def test_kernel_lines(line, wanted):
    assert faults(f"[    1.000000] {line}\n") == wanted


@pytest.mark.parametrize("line", ["NVRM: Xid (PCI:0000:3b:00): 7", "NVRM: Xid (PCI:redacted): 48, DBE\nNVRM: more"])
def test_an_xid_that_cannot_be_read_is_no_pass(line):
    assert verdicts(read(line))["xid"] == "unverified"


def test_a_prompt_that_names_xids_is_no_cut():
    assert not is_cut_short(read("NVRM: Xid (PCI:0000:3b:00): 43, Ch 8\n$ dmesg | grep Xid"))


def test_every_kind_in_one_file_is_judged():
    found = read(MATRIX + DOWN + "NVRM: Xid (PCI:0000:3b:00): 48, DBE\n")
    assert (found.kind, list(found.data["also"])) == ("nvidia-smi-topo", ["ibstat", "dmesg-xid"])
    assert list(verdicts(found, "fail")) == ["port-state", "xid"]


def test_what_was_not_seen_has_no_remedy_for_a_fault():
    (result,) = (r for r in read("# nThread 1 nGpus 1\n").results if r.check == "nccl-values")
    assert result.remedy.startswith("This output doesn't show it")


@pytest.mark.parametrize("text", ["OS: Linux kernel: 6.8\n", "npm ERR! code 1\n", PEER_TO_PEER])
def test_a_look_alike_is_refused(text):
    with pytest.raises(BadInput):
        read(text)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is empty"),
        (b"Dear diary\n", "is not output that inspect knows"),
        (random.Random(1).randbytes(4096) + b"NVRM: Xid (%s): %d", "is not text"),
        (gzip.compress(UP.encode()), "is compressed"),
    ],
    ids=["empty", "unknown", "binary", "compressed"],
)
def test_bad_input_exits_with_2(tmp_path, content, said):
    (tmp_path / "saved").write_bytes(content)
    done = rackwright("inspect", tmp_path / "saved")
    assert done.returncode == 2
    assert said in " ".join(done.output.split())
