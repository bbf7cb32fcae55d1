"""What each lab fault must show, and where. Every finding that is not listed here is an unrelated one."""

from dataclasses import dataclass, field


@dataclass
class Expected:
    fail: str = ""
    warn: str = ""
    part: str | None = None
    """The card that the first check must name, with its slot and serial number, as in `gpu3` or `rail1`."""
    says: str = ""
    """More that the first check's evidence must hold."""
    blinds: bool = False
    """The fault also keeps things from being read, so the node may have unverified checks."""
    first: tuple[str, ...] = ()
    """Faults that it takes to show."""
    everywhere: bool = False
    """All nodes suffer from it."""
    findings: dict[str, str] = field(init=False)

    def __post_init__(self):
        self.findings = dict.fromkeys(self.fail.split(), "fail") | dict.fromkeys(self.warn.split(), "warn")


E = Expected

# One node's own. `mend` ends them.
OF_ONE_NODE = {
    "wrong-gpu": E("gpu-model", part="gpu3"),
    "old-vbios": E(warn="vbios-version", part="gpu3"),
    "gsp-timeout": E("xid", part="gpu3", says="Xid 119"),
    "gpu-off-bus": E("gpu-lost xid gpu-count", part="gpu3", blinds=True),
    "application-xid": E(warn="xid", part="gpu3", says="Xid 13"),
    "harmless-xid": E(),
    "gpu-needs-reset": E("gpu-reset-needed", part="gpu3"),
    "double-bit-error": E("ecc-uncorrected xid", part="gpu3"),
    "single-bit-errors": E(warn="ecc-corrected", part="gpu3"),
    "ecc-off": E(warn="ecc-mode", part="gpu3"),
    "remap-pending": E("remap-pending", part="gpu3"),
    "remap-failed": E("remap-failed", part="gpu3"),
    "spare-rows-gone": E(warn="remap-count", part="gpu3"),
    "gpu-overheats": E("gpu-temperature throttling", part="gpu3"),
    "power-brake": E("throttling", part="gpu3", says="power brake"),
    "power-cap": E("power-limit", part="gpu3", says="350 of 700 W"),
    "low-application-clock": E(warn="application-clocks", part="gpu3"),
    "clock-locked": E("gpu-clocks", part="gpu0", first=("gpu-job",)),
    "compute-prohibited": E("compute-mode", part="gpu3"),
    "mig-on": E(warn="mig-mode", part="gpu3"),
    "leaked-memory": E(warn="gpu-memory-use", part="gpu3"),
    "gpu-job": E(),
    "gpu-container": E(),
    "nvlink-down": E("nvlink-state p2p-matrix", part="gpu2", says="17 of 18"),
    "nvlink-errors": E("nvlink-errors", part="gpu3", says="link 1"),
    "nvlink-untrained": E("nvlink-state p2p-matrix nvlink-training", part="gpu3"),
    "fabric-degraded": E("fabric-health", part="gpu3"),
    "nvswitch-fatal": E("sxid", "fabric-manager-log", says="SXid 20034"),
    "nvidia-smi-missing": E("gpu-count", says="not installed", blinds=True),
    "nvidia-smi-garbage": E(blinds=True),
    "stale-libcuda": E("driver-libraries", says="535.54.03"),
    "gpu-pcie-x8": E("gpu-pcie-link", part="gpu3", says="Gen5 x8"),
    "gpu-pcie-gen1": E("gpu-pcie-link", part="gpu0", says="Gen1 x16", first=("gpu-job",)),
    "gpu-pcie-replays": E(warn="gpu-pcie-replays", part="gpu3"),
    "pcie-errors": E("pcie-errors", part="gpu3"),
    "switch-pcie-x4": E("pcie-path", part="gpu3 rail3", says="Gen5 x4"),
    "no-numa-node": E(warn="numa-placement", part="gpu3"),
    "iommu-translates": E("iommu"),
    "nic-pcie-x8": E("nic-pcie-link", part="rail1"),
    "nic-pcie-gen3": E("nic-pcie-link", part="rail1", says="Gen3 x16"),
    "small-read-request": E(warn="max-read-request hca-settings", part="rail1"),
    "slot-power": E(warn="slot-power", part="rail1"),
    "adapter-crash": E("hca-errors", part="rail1"),
    "old-nic-firmware": E(warn="hca-firmware", part="rail1"),
    "odd-nic-setting": E(warn="hca-settings", part="rail1", says="PCI_WR_ORDERING"),
    "virtual-functions": E(warn="rail-virtual-functions", part="rail1"),
    "link-slow": E("port-rate", part="rail1", says="200 of 400"),
    "link-errors": E("port-errors", part="rail1"),
    "link-flaps": E("port-flap", part="rail1"),
    "packet-loss": E("packet-loss", part="rail1"),
    "dirty-fibre": E("optics-rx-power", part="rail1"),
    "hot-module": E("optics-temperature", part="rail1"),
    "dying-laser": E("optics-bias optics-tx-power", part="rail1"),
    "module-voltage": E("optics-voltage", part="rail1"),
    "psu-failed": E("power-supplies", "event-log", says="PS2"),
    "fan-failed": E("fans", "event-log", says="Fan3"),
    "hot-inlet": E("bmc-sensors", says="Inlet Temp: 46"),
    "bmc-silent": E(blinds=True),
    "old-bios": E(warn="same-firmware", says="1.2.0 here, and 2.4.1 on 2 of 3"),
    "dimm-missing": E(warn="memory-channels same-hardware", says="CPU0_DIMM_F1"),
    "dimm-errors": E("ram-errors", says="CPU0_DIMM_C1 (serial D00"),
    "ram-ecc-off": E(warn="ram-ecc"),
    "little-memory": E(warn="ram-size same-hardware"),
    "cpu-offline": E("cpus-online", says="31"),
    "swapping": E(warn="swap"),
    "nvme-dead": E("nvme disk-errors", says="nvme1 (0000:02:00.0, serial S00"),
    "disk-full": E("disk-space"),
    "missing-mount": E(warn="mounts", says="/scratch"),
    "memlock-limit": E("memlock-limit"),
    "machine-check": E(warn="machine-check"),
    "cpu-overheats": E(warn="cpu-overheat"),
    "soft-lockup": E(warn="cpu-lockup"),
    "oom-kill": E(warn="oom"),
    "kernel-oops": E("kernel-oops"),
    "hung-task": E(warn="blocked-processes"),
    "nccl-segfault": E(warn="segfaults"),
    "lldp-off": E(warn="lldp-neighbours", says="rails 1 hear"),
    "clock-skew": E("clock-skew"),
    "swap-cables": E("cabling-rails", part="rail6 rail7", says="swap the cable"),
    "link-down": E("port-state optics-present rail-reach rail-cross-reach", part="rail7"),
    "switch-port-mtu": E("rail-reach rail-cross-reach", part="rail1"),
    "nvidia-smi-hangs": E(blinds=True),
    "wrong-vlan": E("rail-reach rail-cross-reach", part="rail1"),
}

# `apply` ends these.
DRIFT = {
    "edit-nccl-conf": E("nccl-hcas nccl-settings", "same-settings"),
    "stop-fabric-manager": E("fabric-manager"),
    "clear-pfc": E("roce-qos", says="rail 0"),
    "restart-fabric-manager": E("fabric-manager"),
    "move-irq": E("irq-affinity", says="rail 0"),
    "acs-on": E("acs"),
    "stop-persistenced": E("persistence"),
    "unload-peermem": E("peer-memory"),
    "unload-uvm": E("gpu-modules"),
    "powersave-governor": E("cpu-governor"),
    "numa-balancing-on": E("numa-balancing"),
    "rail-mtu": E("rail-interfaces rail-reach rail-cross-reach", says="rail 0"),
    "ecn-off": E("roce-qos", says="rail 0"),
    "rail-address-gone": E("roce-gids roce-routes rail-reach rail-cross-reach", says="rail 0"),
}

# On InfiniBand with four rails, put on the second of three nodes.
OF_THE_FABRIC = {
    "swap-cables": E("cabling-rails", part="rail2 rail3", says="leaf-03 port 2"),
    "uplink-down": E(warn="cabling-uplinks", says="leaf-01 has 1 of 2 cables to spine-01", everywhere=True),
    "uplink-slow": E("cabling-speed", says="leaf-01 port 33 to spine-01 port 1 runs at 1xNDR", everywhere=True),
    "spine-down": E(warn="oversubscription", says="1.5 to 1", everywhere=True),
    "second-master": E("single-master", says="2 masters", everywhere=True),
    "link-slow": E("port-rate", part="rail1"),
}

# Only `accept` shows these, or it shows more of them.
UNDER_TEST = {
    "marginal-cable": E("rdma-bandwidth nccl-pairs nccl-cluster", part="rail1", says="which is fast with others"),
    "nccl-no-rdma": E("nccl-transport nccl-pairs nccl-cluster", says="TCP sockets", blinds=True),
    "nccl-no-gpudirect": E("nccl-gpudirect nccl-pairs nccl-cluster"),
    "silent-corruption": E("nccl-values"),
    "nccl-tests-without-mpi": E("nccl-ranks nccl-local nccl-pairs nccl-cluster", says="separate jobs"),
    "power-brake": E("nccl-local nccl-pairs nccl-cluster", says="under the floor of 420"),
}

UNDER_SOAK = {
    "ecc-under-load": E("soak-ecc dcgm-diag", part="gpu3"),
    "hot-under-load": E("soak-throttle", part="gpu3"),
    "xid-under-load": E("soak-xid", part="gpu3", says="Xid 109"),
    "link-errors-under-load": E("soak-links", part="rail1", says="symbol_error"),
}
