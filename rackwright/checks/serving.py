"""The effects of the runtime role, ending with a real completion."""

import json
from shlex import quote

from rackwright.checks.check import Checks, Finding, expect, judge
from rackwright.facts.probe import Probe, Unobserved
from rackwright.facts.software import UNITS
from rackwright.plan.cluster import Cluster
from rackwright.roles.context import Context
from rackwright.roles.replica import Replica

CHECKS = Checks()
QUESTION = "What is the capital of France?"
_REMEDY = (
    "Run `rackwright apply`. If the replica doesn't start, read `journalctl -u 'rackwright-replica-*'` on the node."
)


def _replica(context: Context) -> Replica:
    if context.replica is None:
        raise Unobserved("this node has no replica")
    return Replica(context, context.replica)


@CHECKS.add("runtime", _REMEDY, Cluster.replica)
def replica_service(context: Context) -> Finding:
    """The replica runs, not as root, may lock memory, and starts at boot."""
    name = _replica(context).unit
    unit = context.facts[UNITS][name]
    if not unit.active:
        return expect(False, f"{name} is {unit.state if unit.exists else 'not installed'}")
    faults = [
        "it runs as root" if unit.user in ("", "root", "0") else None,
        f"it may lock only {unit.memlock} bytes" if unit.memlock != "infinity" else None,
        "it won't start at boot" if not unit.enabled else None,
    ]
    return judge(faults, f"{name} runs as {unit.user}")


def _parse_answer(text: str) -> str:
    choice = json.loads(text)["choices"][0]
    fields = choice.get("message", choice)
    # A reasoning model may spend all of its few tokens thinking.
    texts = (fields.get(key) for key in ("content", "reasoning_content", "reasoning", "text"))
    return str(next(filter(None, texts), "")).strip()


def _ask(context: Context) -> Probe[str]:
    replica = _replica(context)
    key = f"--header @{replica.setting_file('header')}" if replica.entry.api_key else ""

    def post(route: str, **prompt: object) -> str:
        request = json.dumps({"model": replica.entry.name, "max_tokens": 12, "temperature": 0, **prompt})
        return (
            f"curl --silent --show-error --fail --globoff --noproxy '*' {key} "
            f"--json {quote(request)} {quote(f'{replica.local_url}/v1/{route}')}"
        )

    # A base model has no chat template, and refuses the first.
    chat = post("chat/completions", messages=[{"role": "user", "content": QUESTION}])
    return Probe("completion", f"{chat} || {post('completions', prompt=QUESTION)}", _parse_answer, seconds=120)


@CHECKS.add("runtime", _REMEDY, Cluster.replica, probe=_ask)
def completion(context: Context) -> Finding:
    """The OpenAI-compatible endpoint generates text."""
    answer = context.facts[_ask(context)]
    return expect(answer, f"asked {QUESTION!r}, it said {answer!r}")
