"""NCCL's log at NCCL_DEBUG=INFO: which network it took, and whether GPUDirect carried the data."""

import re
from dataclasses import dataclass

_LINE = re.compile(r"NCCL (INFO|WARN) (.*)")
_HOST = re.compile(r"(?<![\w.-])([\w.-]+):\d+:\d+ \[\d+\] (?:\S+:\d+ )?$")


@dataclass(frozen=True)
class NcclLog:
    version: str | None
    hosts: list[str]
    nodes: int | None
    networks: list[str]
    devices: dict[str, str]
    """The link layer of each RDMA port, as in mlx5_0:1."""
    connections: int
    """Between nodes."""
    gpudirect_connections: int
    gpudirect_summary: bool | None
    """NCCL's own word, from 2.24 on."""
    nvls: bool
    no_rdma_device: bool
    warnings: list[str]
    finished_init: bool

    @property
    def on_sockets(self) -> bool:
        return any("socket" in network.lower() for network in self.networks)

    @property
    def crosses_nodes(self) -> bool | None:
        if self.connections or len(self.hosts) > 1:
            return True
        return None if self.nodes is None else self.nodes > 1


def _host(before: str) -> str | None:
    found = _HOST.search(before[-400:])
    return found[1] if found else None


def _one_node(said: str, hosts: list[str]) -> int | None:
    """Old releases don't count their nodes, but one host may be seen to hold every rank."""
    ranks = {(int(rank), int(size)) for rank, size in re.findall(r"\brank (\d{1,9}) nranks (\d{1,9}) ", said)}
    size = max((size for _, size in ranks), default=0)
    return 1 if len(hosts) == 1 and size and sum(of == size for _, of in ranks) == size else None


def _networks(said: str, connected: list[str]) -> list[str]:
    taken = [*re.findall(r"^Using (?:internal )?[Nn]etwork (.*\S)", said, flags=re.M), *connected]
    if not taken:
        # Old releases announce the sockets that they start up over, even when the data goes by RDMA.
        taken = sorted(re.findall(r"^NET/(IB|Socket) : Using \[", said, flags=re.M))[:1]
    # libfabric keeps its name when all that it finds is TCP.
    if re.search("Libfabric|OFI", " ".join(taken)) and re.search(r"Selected [Pp]rovider is (tcp|sockets)", said):
        taken.append("Socket")
    return list(dict.fromkeys(taken))


def parse_nccl_log(text: str) -> NcclLog:
    found = filter(None, (_LINE.search(line[:4000]) for line in text.splitlines() if "NCCL " in line))
    lines = [(_host(match.string[: match.start()]), match[1], match[2]) for match in found]
    if not lines:
        raise ValueError("no line of NCCL's")
    said = "\n".join(message for _, _, message in lines)
    connections = re.findall(r"\[(?:send|receive)\] via NET/([^/\n]+)/(.*)", said)
    hosts = list(dict.fromkeys(host for host, _, _ in lines if host))
    version = re.search(r"NCCL version (\S+)", text)
    summaries = re.findall(r"Connected all rings, use ring PXN \d GDR (\d)", said)
    return NcclLog(
        version=version[1] if version else None,
        hosts=hosts,
        nodes=max(map(int, re.findall(r"\bnNodes (\d{1,9})", said)), default=_one_node(said, hosts)),
        networks=_networks(said, [name for name, _ in connections]),
        devices=dict(re.findall(r"\[\d+\]([\w+-]+:\d+)/(IB|RoCE)", said)),
        connections=len(connections),
        gpudirect_connections=sum("GDRDMA" in rest for _, rest in connections),
        gpudirect_summary="0" not in summaries if summaries else None,
        nvls="NVLS multicast support is available" in said and not re.search(r"\b0 nvls channels", said),
        no_rdma_device="NET/IB : No device found" in said,
        warnings=list(dict.fromkeys(message.strip() for _, level, message in lines if level == "WARN")),
        finished_init=bool(re.search(r"Init COMPLETE|Connected all (rings|trees)|Destroy COMPLETE", said)),
    )
