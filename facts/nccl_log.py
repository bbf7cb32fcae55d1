"""NCCL's log at NCCL_DEBUG=INFO: which network it took, and whether GPUDirect carried the data."""

import re
from dataclasses import dataclass

_LINE = re.compile(r"(?:([\w.-]+):\d+:\d+ \[\d+\] (?:\S+:\d+ )?)?NCCL (INFO|WARN) (.*)")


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
        return any(network.lower() == "socket" for network in self.networks)

    @property
    def crosses_nodes(self) -> bool | None:
        if self.connections or len(self.hosts) > 1:
            return True
        return None if self.nodes is None else self.nodes > 1


def parse_nccl_log(text: str) -> NcclLog:
    lines = [match.groups() for line in text.splitlines() if "NCCL " in line and (match := _LINE.search(line[:4000]))]
    if not lines:
        raise ValueError("no line of NCCL's")
    said = "\n".join(message for _, _, message in lines)
    connections = re.findall(r"\[(?:send|receive)\] via NET/([^/\n]+)/(.*)", said)
    networks = [*re.findall(r"^Using network (.*\S)", said, flags=re.M), *(name for name, _ in connections)]
    if not networks:
        networks = re.findall(r"^NET/(IB|Socket) : Using \[", said, flags=re.M)
    version = re.search(r"NCCL version (\S+)", text)
    summaries = re.findall(r"Connected all rings, use ring PXN \d GDR (\d)", said)
    return NcclLog(
        version=version[1] if version else None,
        hosts=list(dict.fromkeys(host for host, _, _ in lines if host)),
        nodes=max(map(int, re.findall(r"\bnNodes (\d{1,9})", said)), default=None),
        networks=list(dict.fromkeys(networks)),
        devices=dict(re.findall(r"\[\d+\](\w+:\d+)/(IB|RoCE)", said)),
        connections=len(connections),
        gpudirect_connections=sum("GDRDMA" in rest for _, rest in connections),
        gpudirect_summary="0" not in summaries if summaries else None,
        nvls="NVLS multicast support is available" in said and not re.search(r"\b0 nvls channels", said),
        no_rdma_device="NET/IB : No device found" in said,
        warnings=list(dict.fromkeys(message.strip() for _, level, message in lines if level == "WARN")),
        finished_init=bool(re.search(r"Init COMPLETE|Connected all (rings|trees)|Destroy COMPLETE", said)),
    )
