"""Output as people paste it."""

import codecs
import re
from collections import defaultdict

from rackwright.errors import BadInput
from rackwright.facts.text import without_colour

_CONTROL = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]*\x07|[()][A-Z0-9])|[\x00\x07\x08\ufeff\u200b]")
_PREFIX = re.compile(
    r"^(?:"
    r" {0,3}> ?"  # a quotation
    r"|\d{4}-\d\d-\d\dT[\d:.]+Z (?:std(?:out|err) F )?"  # docker logs -t, and CI
    r"|\[\d+,\d+\]<std\w+>: ?|\[[\w.@-]+,\d+\]<std\w+>: ?"  # mpirun --tag-output
    r"|\[(?:rank|default|trainer) ?\d{1,5}\]:? ?"  # torchrun
    r'|\[\d{1,5}\]:? (?!\s*")'  # MPICH's -l, and not a port of ibnetdiscover'
    r"| {0,4}\d{1,5}: "  # srun --label
    r"|\([\w .:]*pid=\d+[^)\n]*\) "  # Ray and vLLM
    r"|\[pod/[^\]\n]+\] "  # kubectl logs --prefix
    r")+",
    re.M,
)
_HOST = re.compile(r"([A-Za-z0-9][\w.-]*):(?: |$)")
_NO_HOSTS = ("NVRM", "kernel")


def tidy(content: bytes, name: str) -> str:
    # PowerShell's > writes UTF-16.
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", "replace")
    if content.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise BadInput(f"{name} is compressed. Unpack it first, as in `zcat FILE | rackwright inspect -`.")
    text = re.sub(r"\r+\n?", "\n", text).replace("\xa0", " ")
    lines = without_colour(_CONTROL.sub("", text)).split("\n")
    return "\n".join(_PREFIX.sub("", line[:20_000]).rstrip() for line in lines) + "\n"


def by_host(text: str) -> dict[str, str]:
    """pdsh and clush put the host before every line. Without that, all is under the empty name."""
    lines = [line for line in text.split("\n") if line.strip()]
    named = [
        (found[1], line[found.end() :]) for line in lines if (found := _HOST.match(line)) and found[1] not in _NO_HOSTS
    ]
    hosts = defaultdict(list)
    for host, rest in named:
        hosts[host].append(rest)
    if len(named) < max(4 * len(hosts), 0.8 * len(lines), 1):
        return {"": text}
    return {host: "\n".join(own) + "\n" for host, own in hosts.items()}
