"""One transfer of a model to one node, with its progress."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import gevent
from gevent.event import Event

from rackwright.errors import NodeError
from rackwright.facts.network import NETWORK, addresses_of
from rackwright.facts.programs import answer, answer_as, call
from rackwright.facts.weights import Folder
from rackwright.onnode import weights, weights_fetch, weights_serve
from rackwright.plan import checkpoint
from rackwright.plan.bundle import model_url
from rackwright.run.node import Node
from rackwright.run.supply import Supply

_DAY = 86400
_POLL_SECONDS = 10


class SourceFailed(NodeError):
    """The fault is not the receiving node's."""


@dataclass(frozen=True)
class _Inventory:
    files: dict[str, tuple[int, str]]
    origin: str | None


@dataclass(frozen=True)
class _Filled:
    fetched: int = 0
    failed: str | None = None


_ANSWERS: dict[object, Any] = {
    weights.prove: Folder,
    weights.inventory: _Inventory,
    weights_serve.serve: int,
    weights_fetch.fill: _Filled,
}


def run(node: Node, doing: str, function: Callable[..., object], **arguments: object) -> Any:
    """The answer is checked, because one node's goes into the URL and the arguments that another gets."""
    way_out = node.way_out() if arguments.get("peer") is False else ""
    said = node.shell.must(way_out + call(function, **arguments), _DAY, doing)
    answer_as(_ANSWERS.get(function, object), said, doing)
    return answer(said)


def amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def from_hub(node: Node, supply: Supply) -> None:
    entry, listing = supply.entry, supply.ask_hub(node)
    url = checkpoint.files_url(entry.source, supply.hub, entry.model, listing["revision"])
    headers = checkpoint.credentials(supply.token(node), entry.source)
    if supply.is_bundled:
        url, headers = supply.cluster.reach(model_url(entry.model, listing["revision"])), {}
    _fill(
        node,
        supply,
        "the bundle" if supply.is_bundled else supply.hub,
        files=listing["files"],
        origin=None,
        url=url,
        headers=headers,
        peer=False,
    )


def from_peer(node: Node, supply: Supply, giver: Node) -> None:
    """The giver is only read. Its server answers this node alone, and only with a token that is new each time."""
    name, token, entry = giver.plan.name, secrets.token_hex(32), supply.entry
    clients = list(map(str, addresses_of(node.context.facts[NETWORK])))
    try:
        with supply.lock, node.reminding(f"{name} is still hashing {entry.model}"):
            if name not in supply.inventories:
                listed = run(giver, "listing it", weights.inventory, folder=supply.folder, users=entry.is_folder)
                supply.inventories[name] = listed
        files, origin = supply.inventories[name]["files"], supply.inventories[name]["origin"]
        offer = {"folder": supply.folder, "names": list(files), "clients": clients, "token": token}
        port = run(giver, "offering it", weights_serve.serve, address=supply.address(name), **offer)
    except NodeError as error:
        raise SourceFailed(f"can't get {entry.model} from {name}: {error}") from None
    url, headers = f"http://{supply.address(name)}:{port}/", {"Authorization": f"Bearer {token}"}
    _fill(node, supply, name, files=files, origin=origin, url=url, headers=headers, peer=True)
    supply.inventories[node.plan.name] = supply.inventories[name]


def _fill(node: Node, supply: Supply, source: str, **arguments: Any) -> None:
    model, progress, began = supply.entry.model, f"/run/rackwright-transfers/{secrets.token_hex(8)}", time.monotonic()
    total = sum(size for size, _ in arguments["files"].values())
    node.say(f"weights: fetching {model} ({amount(total)}) from {source}")
    with _following(node, model, progress):
        done = run(node, f"fetching {model}", weights_fetch.fill, folder=supply.folder, progress=progress, **arguments)
    if "failed" in done:
        raise SourceFailed(f"can't get {model} from {source}: {done['failed']}")
    seconds = time.monotonic() - began
    node.say(f"weights: {model} is whole; {amount(done.get('fetched', 0))} came from {source} in {seconds:.0f} s")


@contextmanager
def _following(node: Node, model: str, progress: str) -> Iterator[None]:
    """A line for every tenth, and at least one a minute. Each look also renews the transfer's lease."""
    script = f"touch -c {progress}.lease; cat {progress}"
    ended = Event()

    def follow() -> None:
        said_at, said_tenth, earlier = time.monotonic(), -1, None
        while not ended.wait(_POLL_SECONDS):
            with suppress(NodeError, ValueError):
                have, total = map(int, node.shell.run(script, 30).text.split())
                now, tenth = time.monotonic(), 10 * have // max(total, 1)
                if tenth != said_tenth or now - said_at >= 60:
                    rate = f", {amount(max(have - earlier, 0) / (now - said_at))}/s" if earlier is not None else ""
                    node.say(f"weights: {model}: {amount(have)} of {amount(total)}{rate}")
                    said_at, said_tenth, earlier = now, tenth, have

    follower = gevent.spawn(follow)
    try:
        yield
    finally:
        ended.set()
        follower.join()
