"""Scripts on a node, as root. Scripts and the sudo password travel on stdin, never in a command line."""

import re
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from shlex import quote
from typing import Any

import gevent
from paramiko import SSHException
from pyinfra import logger
from pyinfra.api import Host
from pyinfra.api.exceptions import ConnectError

from rackwright.errors import ContactLost, NodeError
from rackwright.facts.probe import CLOCK_BOUNDS, Probe, Reading, bulk_script, deadline, parse_bulk
from rackwright.run import claim
from rackwright.run.side_by_side import turn_to_log_in

_START = "rackwright-script"
# sudo leaves the password unread when it needs none, so everything before the marker is dropped.
_AS_ROOT = f'while IFS= read -r line; do [ "$line" != {_START} ] || break; done; SSH_CONNECTION="$1" exec sh -s'
_ROOT_SHELL = f'sh -c {quote(_AS_ROOT)} sh "$SSH_CONNECTION"'
# The password is tried alone first. A wrong one would make sudo take script lines as further tries.
_WITH_PASSWORD = (
    "IFS= read -r password; printf '%s\\n' \"$password\" | sudo -S -k -p '' true && "
    f"{{ printf '%s\\n' \"$password\"; cat; }} | sudo -S -k -H -p '' {_ROOT_SHELL}"
)
# Status 0 keeps pyinfra from prompting for a password, which it would then put in a command line.
_WITHOUT_PASSWORD = f"sudo -n -H {_ROOT_SHELL} || true"
_STAMP = "date '+rackwright-clock %s.%N'"
# The share of the last ten seconds in which some process had to wait for a CPU. Not every kernel keeps it.
_PRESSURE = '{ read -r line </proc/pressure/cpu && echo "$line"; } 2>/dev/null'
_STARVED_PERCENT = 25
_PRELUDE = 'umask 022; cd /; export PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin"'


@dataclass(frozen=True)
class Output:
    ok: bool
    text: str

    def tail(self, lines: int = 25) -> str:
        return "\n".join(self.text.strip().splitlines()[-lines:])


class Shell:
    def __init__(self, host: Host, sudo: bool, password: str | None, secrets: Iterable[str], patience: int = 1) -> None:
        """`patience` multiplies the time that each script and probe may take."""
        self.host, self._patience = host, patience
        self.exclusive = False
        """Each script first claims the node, so the claim is made anew after a reboot."""
        self.heard: dict[str, Reading] = {}
        """The latest answer to each probe."""
        self._password, self._why_not_connected = password, ""
        self._command = _WITH_PASSWORD if password else _WITHOUT_PASSWORD if sudo else _ROOT_SHELL
        self._secrets = sorted(secrets, key=len, reverse=True)

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "<secret>")
        return text

    def run(self, script: str, seconds: int) -> Output:
        """Stops at the first failing command. Raises NodeError when the script's end is never heard of."""
        if not self.exclusive:
            return self._run(script, seconds)
        for tries in count():
            output = self._run(f"{claim.guard()}\n{script}", seconds)
            first, _, holder = output.text.strip().partition(" ")
            if output.ok or first not in (claim.HELD, claim.BUSY):
                break
            if first == claim.HELD:
                raise ContactLost(f"another run is working on this node: {holder}. Wait for its end, then run again.")
            if tries % 30 == 0:
                logger.info("%swaiting for the work that an interrupted run left going", self.host.print_prefix)
            gevent.sleep(2)
        return output

    def _run(self, script: str, seconds: int) -> Output:
        # The shell reads the whole group before it runs any of it, so a cut connection runs nothing.
        # pyinfra drops output from the first byte that isn't UTF-8, so only ASCII is let through.
        program = (
            f'{{ {_PRELUDE}\n[ "$(id -u)" = 0 ] || {{ echo "not root"; exit 1; }}\n'
            f'{{ (set -e\n{script}\n) 2>&1; printf "\\n{_START} %s\\n" $?; }} |\n'
            'tr -d "\\r" | tr -c "\\11\\12\\40-\\176" "?"\n'
            "} </dev/null"
        )
        stdin = [*([self._password] if self._password else []), _START, program]
        seconds *= self._patience
        self.must_connect()
        try:
            _, output = self.host.run_shell_command(self._command, _stdin=stdin, _timeout=seconds)
        except TimeoutError:
            raise ContactLost(f"no answer within {seconds} s. Look at the node, then run again.") from None
        except (OSError, SSHException, EOFError) as error:
            raise ContactLost(f"the connection was lost ({error}). Run again.") from None
        text, marker, status = output.stdout.rpartition(f"{_START} ")
        if not marker:
            raise ContactLost(_why_no_answer(self.redact(output.output)))
        return Output(status.strip() == "0", text)

    def must(self, script: str, seconds: int, doing: str) -> str:
        output = self.run(script, seconds)
        if not output.ok:
            raise NodeError(f"{doing} failed:\n{self.redact(output.tail())}")
        return output.text

    def read(self, probes: Iterable[Probe[Any]]) -> dict[str, Reading]:
        """On a node that is short of CPU, probes that ran out of time are asked once more, without the others."""
        listed = list(probes)
        readings, starved = self._read(listed)
        late = [probe for probe in listed if probe.name in readings and readings[probe.name].is_late]
        if starved and 0 < len(late) < len(listed):
            readings = self._read(late)[0] | {name: one for name, one in readings.items() if not one.is_late}
        self.heard |= readings
        return readings

    def _read(self, listed: list[Probe[Any]]) -> tuple[dict[str, Reading], bool]:
        # Generous, because the node's own deadline ends first unless the node itself has stalled.
        patient = {probe.name: replace(probe, seconds=probe.seconds * self._patience) for probe in listed}
        script, sent = f"set +e\n{_STAMP}\n{bulk_script(patient.values())}{_PRESSURE}\n{_STAMP}", time.time()
        output = self.must(script, 2 * deadline(listed) + 30, "reading the node")
        received, readings = time.time(), parse_bulk(output)
        for name in readings.keys() & patient.keys():
            readings[name] = replace(readings[name], seconds=patient[name].seconds)
        if len(stamps := re.findall(r"^rackwright-clock (\d+\.\d+)$", output, flags=re.M)) == 2:
            # The first stamp was made after the script was sent, and the last before its answer came.
            readings[CLOCK_BOUNDS.name] = Reading(0, f"{float(stamps[1]) - received} {float(stamps[0]) - sent}")
        pressure = re.search(r"^some avg10=(\d+)", output, flags=re.M)
        return readings, bool(pressure and int(pressure[1]) >= _STARVED_PERCENT)

    def connect(self) -> bool:
        client = getattr(self.host.connector, "client", None)
        transport = client and client.get_transport()
        if self.host.connected and client and not (transport and transport.is_active()):
            self.disconnect()
        try:
            if not self.host.connected:
                with turn_to_log_in():
                    self.host.connect(show_errors=False, raise_exceptions=True)
        except ConnectError as error:
            self._why_not_connected = str(error)
            return False
        if (client := getattr(self.host.connector, "client", None)) and (transport := client.get_transport()):
            # It keeps the claim alive, and ends the wait for a node that has lost its power.
            transport.set_keepalive(claim.KEEPALIVE_SECONDS)
            _send_at_once(transport.sock)
        return True

    def must_connect(self) -> None:
        if not self.connect():
            raise ContactLost(f"can't connect. Check the node, and `ssh` in the spec. {self._why_not_connected}.")

    def disconnect(self) -> None:
        self.host.disconnect()
        if client := getattr(self.host.connector, "client", None):
            client.close()


def _send_at_once(way: Any) -> None:
    """Else the end of each script waits for the acknowledgement of its start. Only a real socket has the setting."""
    with suppress(AttributeError, OSError):
        way.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _why_no_answer(said: str) -> str:
    if "sudo" in said or "not root" in said:
        cause = next((line.strip() for line in reversed(said.splitlines()) if line.strip()), "")
        return f"can't become root ({cause}). Check `ssh.sudo` and `ssh.sudo_password` in the spec."
    return "the connection was lost before the node had answered. Run again."
