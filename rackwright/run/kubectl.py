"""Labels, cordon and drain, through the kubectl of the machine that Rackwright runs on."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gevent
from gevent import subprocess

from rackwright.errors import NodeError
from rackwright.facts.kubectl import NODE_NAME, parse_nodes
from rackwright.facts.kubernetes import KUBELET
from rackwright.facts.network import NETWORK, addresses_of
from rackwright.facts.software import UNITS
from rackwright.plan.schedulers import OWN_LABELS
from rackwright.report.text import describe
from rackwright.roles import kubernetes
from rackwright.run.node import Node
from rackwright.state.resource import Change
from rackwright.state.settings import Setting

# Annotations, so that any later run knows what is Rackwright's to take back.
_CORDONED, _LABELLED = f"{OWN_LABELS}cordoned", f"{OWN_LABELS}labels"
_WAS_READY = "was ready"
_READY_SECONDS = 600
_ABSENT = "absent"


@dataclass(frozen=True)
class Api:
    flags: tuple[str, ...]

    def run(self, *arguments: str, seconds: int = 60) -> str:
        command = ["kubectl", *self.flags, *arguments]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
        except OSError as error:
            raise NodeError(f"can't run kubectl on this machine ({error.strerror}). Install it") from None
        except subprocess.TimeoutExpired:
            raise NodeError(
                f"`kubectl {arguments[0]}` did not end within {seconds} s. Check the cluster's API"
            ) from None
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines() or ["no reason was given"]
            said = next((line for line in lines if line.startswith("error: ")), lines[-1]).removeprefix("error: ")
            raise NodeError(f"`kubectl {arguments[0]}` failed: {said[:500].rstrip('. ')}")
        return str(done.stdout.decode(errors="replace"))

    def find(self, node: Node) -> dict[str, Any] | None:
        """None before it has joined. A namesake with other addresses, as in another cluster, is not it."""
        facts = node.context.facts
        names = [facts[KUBELET].hostname, facts[KUBELET].hostname.partition(".")[0], node.plan.name.lower()]
        own = {str(address.ip) for address in facts[NETWORK].management_addresses}
        every = set(map(str, addresses_of(facts[NETWORK])))
        for item in self._nodes(*dict.fromkeys(filter(NODE_NAME.fullmatch, names)), "--ignore-not-found"):
            if not _addresses(item) or _addresses(item) & every:
                return item
        return next((item for item in self._nodes() if _addresses(item) & own), None)

    def _nodes(self, *which: str) -> list[dict[str, Any]]:
        said = self.run("get", "nodes", *which, "-o", "json")
        try:
            return parse_nodes(said)
        except ValueError as error:
            raise NodeError(f"`kubectl get` gave no list of nodes ({error}). Check `kubernetes.kubeconfig`") from None

    def patch(self, item: dict[str, Any], metadata: dict[str, Any], **spec: object) -> None:
        change = json.dumps({"metadata": metadata, "spec": spec})
        self.run("patch", "node", item["metadata"]["name"], "--type=merge", "--patch", change)


def _addresses(item: dict[str, Any]) -> set[str]:
    listed = item["status"]["addresses"]
    return {one["address"] for one in listed if one["type"] == "InternalIP" and ":" not in one["address"]}


def _annotation(item: dict[str, Any], key: str) -> str:
    return str(item["metadata"]["annotations"].get(key, ""))


def _is_ready(item: dict[str, Any], boot_id: str) -> bool:
    """For a while after a reboot, the API still shows what the earlier boot said."""
    status = item["status"]
    ready = any((one["type"], one["status"]) == ("Ready", "True") for one in status["conditions"])
    return ready and status["nodeInfo"]["bootID"] in (boot_id, "")


def api_of(node: Node) -> Api | None:
    """Never kubectl's default cluster, which may be any."""
    cluster, settings = node.context.cluster, node.context.cluster.spec.kubernetes
    if not (settings and settings.kubeconfig and kubernetes.is_node(cluster, node.plan)):
        return None
    context = [f"--context={settings.context}"] if settings.context else []
    return Api((f"--kubeconfig={cluster.file(settings.kubeconfig)}", *context))


def _api_once_joined(node: Node) -> Api | None:
    """The cluster need not even exist before."""
    api = api_of(node)
    return (
        api
        if api and (node.context.facts[KUBELET].cgroup_driver or node.context.facts[UNITS]["kubelet"].active)
        else None
    )


def cordon(node: Node) -> str | None:
    """Returns why it can't be."""
    if not (api := _api_once_joined(node)):
        return None
    try:
        item = api.find(node)
        if item is None and node.context.facts[UNITS]["kubelet"].active:
            return "its kubelet runs, and the cluster doesn't list it. Correct `kubernetes.kubeconfig`"
        if item and not item["spec"].get("unschedulable"):
            node.say(f"cordoning {item['metadata']['name']}")
            mark = _WAS_READY if _is_ready(item, node.context.system.boot_id) else "was not ready"
            api.patch(item, {"annotations": {_CORDONED: mark}}, unschedulable=True)
    except NodeError as error:
        return f"it can't be cordoned: {error}"
    return None


def drain(node: Node) -> str | None:
    """Returns why pods are still there. Disruption budgets hold, and a pod that nothing would replace stays."""
    api, settings = _api_once_joined(node), node.context.cluster.spec.kubernetes
    if not (api and settings):
        return None
    flags = ["--ignore-daemonsets", f"--timeout={settings.drain_seconds}s"]
    flags += ["--delete-emptydir-data"] * settings.delete_emptydir_data
    try:
        if item := api.find(node):
            node.say("evicting its pods")
            with node.reminding("still waiting for its pods"):
                api.run("drain", item["metadata"]["name"], *flags, seconds=settings.drain_seconds + 120)
    except NodeError as error:
        said = str(error).replace("use --delete-emptydir-data", "set `kubernetes.delete_emptydir_data`")
        return f"{said.replace(' (use --force to override)', '')}. Move those pods, or run again"
    return None


def uncordon(node: Node, closed: bool) -> None:
    if not (api := _api_once_joined(node)):
        return None
    deadline, told = time.monotonic() + _READY_SECONDS, False
    while True:
        try:
            item = api.find(node)
            if not (item and _annotation(item, _CORDONED)):
                if item and item["spec"].get("unschedulable"):
                    node.say("stays cordoned, which is not Rackwright's doing")
                return None
            if _annotation(item, _CORDONED) != _WAS_READY or _is_ready(item, node.context.system.boot_id):
                node.say(f"uncordoning {item['metadata']['name']}")
                return api.patch(item, {"annotations": {_CORDONED: None}}, unschedulable=None)
            why = "it is not Ready"
        except NodeError as error:
            why = str(error)
            if not closed:
                return None
        if time.monotonic() > deadline:
            raise NodeError(f"it stays cordoned: {why}. Read `journalctl -u kubelet`, then run again.")
        if not told:
            node.say(f"waiting to uncordon it: {why}")
        told = True
        gevent.sleep(2)


def label_changes(node: Node) -> list[Change]:
    """None before it has joined."""
    if not ((api := _api_once_joined(node)) and (item := api.find(node))):
        return []
    found, wanted = item["metadata"]["labels"], kubernetes.labels(node.context)
    changes = []
    for key in dict.fromkeys([*wanted, *filter(None, _annotation(item, _LABELLED).split(","))]):
        if found.get(key) != wanted.get(key):
            now, then = found.get(key, _ABSENT), wanted.get(key, _ABSENT)
            label = Setting(
                name=f"label {key}", read=lambda _: "", wanted=then, command=":", reason="pods select by it"
            )
            changes.append(Change(kubernetes.NAME, label, now, then, None))
    return changes


def set_labels(node: Node, changes: Sequence[Change]) -> None:
    if not ((api := _api_once_joined(node)) and (item := api.find(node))):
        return
    wanted = kubernetes.labels(node.context)
    dropped = dict.fromkeys(filter(None, _annotation(item, _LABELLED).split(",")))
    api.patch(item, {"labels": dropped | wanted, "annotations": {_LABELLED: ",".join(wanted)}})
    for change in changes:
        node.say(f"changed  {describe(change)}")
