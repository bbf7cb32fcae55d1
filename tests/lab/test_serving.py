"""Two models share four nodes behind two fronts, and things go wrong. The tests run in order, on one lab."""

import json
import re
import subprocess
import time

import openai
import pytest

from tests.lab.clients import Client, all_routed, process_lists, status, steady_requests, until

pytestmark = pytest.mark.large
SECRETS = {"KEY_ONE": 'first-k3y, with "odd" $igns', "KEY_TWO": "second-k3y", "SMALL_KEY": "sm4ll'k3y%[x]"}
GPU_HOSTS = ("gpu-1", "gpu-2", "gpu-3", "gpu-4")
SPEC = """
version: 1
name: shared
nodes:
  - {hosts: "gpu-[1-4].example", hardware: pcie-l40s-4x}
  - {hosts: front.example, hardware: cpu-only}
fabric: {kind: ethernet}
maintenance: {reboot: when-idle, max_unavailable: 2}
endpoint:
  hosts: [front.example, gpu-4.example]
  address: 10.0.0.9
  keys: {one: {env: KEY_ONE}}
  max_body_mb: 1
serving:
  - name: big
    model: Qwen/Qwen3-32B
    hosts: gpu-[1-4].example
    nodes_per_replica: 2
    tp: 2
    pp: 2
    hang_seconds: 40
    environment: {NOTE: 'a "b" $(c) %d \\e'}
  - name: small
    model: Qwen/Qwen3-8B
    runtime: sglang
    container: true
    hosts: gpu-1.example
    replicas: 2
    api_key: {env: SMALL_KEY}
"""
# Between two starts the main process is 0, whose child is systemd.
RUNTIME_OF = "main=$(systemctl show -P MainPID rackwright-replica-%s) && [ $main != 0 ] && pgrep -P $main"


@pytest.fixture(scope="module")
def lab(start_lab):
    return start_lab(SPEC, SECRETS)


@pytest.fixture
def client(lab):
    return Client(lab)


def runtimes(lab, hosts=GPU_HOSTS):
    return [lab.ssh(host, RUNTIME_OF % "big") for host in hosts]


def requests_by_replica(lab):
    count = "curl -s 127.0.0.1:%d/metrics | awk '/time_to_first_token_seconds_count/ { print $2 }'"
    heads = [replica for replica in status(lab)["replicas"] if replica["model"] == "big"]
    return [int(lab.ssh(replica["hosts"][0], count % replica["port"])) for replica in heads]


def test_a_node_that_fails_its_checks_is_left_out_and_no_secret_shows(lab):
    lab.lab("fault", "gpu-3", "double-bit-error")
    with process_lists() as seen:
        run = lab.deploy("-y", "-vvv", "--debug", "--diff", status=1)
    assert re.search(
        r"big: 1 of 2 replicas left out\. That costs 4 GPUs and (\d+) of the planned \d+ requests", run.output
    )
    assert re.search(r"gpu-3.example: it failed \S*ecc", run.output)
    assert lab.ssh("gpu-3", "systemctl is-enabled rackwright-replica-big; pgrep -f 'sim vll[m]' || true") == "disabled"
    assert "Rome" in "".join(Client(lab).pieces("big"))

    everything = [run.output, *seen, lab.lock.read_text(), lab.cli("status", lab.spec).output]
    everything.append(lab.cli("verify", lab.spec, "--all", "--limit", "front").output)
    readable = "find /etc /usr/local /run/rackwright* -type f -perm -o=r -exec cat {} + | tr -cd '[:print:]'"
    everything += [lab.ssh(host, readable) for host in ("gpu-1", "front")]
    journals = "journalctl -o cat | tr -cd '[:print:]' | sed s/Traceback//g"
    everything += [lab.ssh(host, journals) for host in ("gpu-1", "front")]
    assert any("sglang-router" in line or "sglang::router" in line for line in seen)
    assert [
        name for name, value in {**SECRETS, "TLS": "PRIVATE KEY-----MI"}.items() if value in "".join(everything)
    ] == []


def test_once_mended_it_joins_and_the_printed_curl_line_works(lab):
    lab.lab("fault", "gpu-3", "mend")
    first = runtimes(lab, GPU_HOSTS[:2])
    last_line = lab.deploy("-y").output.strip().splitlines()[-1]
    answer = subprocess.run(last_line, shell=True, env={**SECRETS, "PATH": "/usr/bin:/bin"}, capture_output=True)
    assert "Paris" in json.loads(answer.stdout)["choices"][0]["message"]["content"]
    assert all_routed(lab) and runtimes(lab, GPU_HOSTS[:2]) == first
    assert lab.findings() == {}
    assert "will change" not in lab.deploy("--dry").output


def test_no_gpu_or_port_is_given_out_twice_and_each_rank_is_where_it_should_be(lab):
    own = "ls -l /proc/$p/fd | grep -o 'nvidia.$' | sort -u"
    held = f"for p in $(pgrep -f 'sim (vllm|containers)'); do echo $({own}); done"
    assert sorted(lab.ssh("gpu-1", held).splitlines()) == ["nvidia0 nvidia1", "nvidia2", "nvidia3"]
    assert sorted(one["port"] for one in status(lab)["replicas"] if "gpu-1.example" in one["hosts"]) == [
        8000,
        8001,
        8002,
    ]
    assert lab.ssh("gpu-1", "ps -o user:20= $(pgrep -f 'sim (vllm|containers)')").split() == ["rackwright"] * 3
    words = lab.ssh("gpu-2", f"tr '\\0' '\\n' </proc/$({RUNTIME_OF % 'big'})/cmdline").split("\n")
    numa = lab.ssh("gpu-2", "cat $(dirname $(grep -l 0x0302 /sys/bus/pci/devices/*/class) | sed 's,$,/numa_node,')")
    assert words[words.index("--numa-bind-nodes") + 1 :][:2] == numa.split()[:2]
    assert "--reasoning-parser=qwen3" in words
    assert 'NOTE=a "b" $(c) %d \\e' in lab.ssh("gpu-2", f"tr '\\0' '\\n' </proc/$({RUNTIME_OF % 'big'})/environ")


def test_each_model_answers_under_its_name_however_long_the_prompt(lab, client):
    assert [model.id for model in client.openai.models.list()] == ["big", "small"]
    for model in ("big", "small"):
        assert "Rome" in "".join(client.pieces(model))
    late_name = {"user": "x" * 900_000, "prompt": "a", "max_tokens": 1, "model": "small"}
    assert client.send("POST", "/v1/completions", client.key, json=late_name).json()["model"] == "small"
    nested = json.loads('{"a":' * 40 + "1" + "}" * 40)
    assert client.send("POST", "/v1/completions", client.key, json={"deep": nested} | late_name).status_code == 200
    with pytest.raises(openai.NotFoundError):
        list(client.pieces("other"))
    too_long = json.dumps(late_name | {"user": "x" * 2**21}).encode()
    assert client.send("POST", "/v1/completions", client.key, content=too_long).status_code == 413


def test_one_clients_bad_requests_cost_the_others_nothing(lab, client):
    too_long = {"model": "small", "prompt": "a b " * 2000, "max_tokens": 2}
    assert {client.send("POST", "/v1/completions", client.key, json=too_long).status_code for _ in range(25)} == {400}
    assert "Rome" in "".join(client.pieces("small"))


def test_a_models_own_key_opens_only_that_model(lab):
    client = Client(lab, SECRETS["SMALL_KEY"])
    assert "Rome" in "".join(client.pieces("small"))
    with pytest.raises(openai.PermissionDeniedError):
        list(client.pieces("big"))


def test_a_piece_arrives_before_the_next_is_made(lab, client):
    pieces = client.pieces("small", 300, extra_body={"ignore_eos": True})
    next(pieces)
    assert sum(replica["running"] for replica in status(lab)["replicas"] if replica["model"] == "small") == 1
    pieces.close()


def test_without_a_key_no_route_is_reached_and_with_one_only_inference(lab, client):
    inner = ["/workers", "/add_worker", "/metrics", "/health", "/invocations", "/generate", "/flush_cache", "/"]
    inner += ["/v1/../workers", "/v1/completions/../../workers", "//workers", "/v1/completions/render", "/V1/models"]
    body = {"model": "big", "prompt": "a", "max_tokens": 1}
    for path in [*inner, "/v1/models", "/v1/completions", "/v1/chat/completions"]:
        for method in ("GET", "POST", "OPTIONS", "DELETE"):
            found = [client.send(method, path, key, json=body).status_code for key in (None, "wrong", client.key[:-1])]
            assert found == [401] * 3, (method, path)
    assert {client.send(m, path, client.key, json=body).status_code for path in inner for m in ("GET", "POST")} == {404}


def test_a_stranger_on_the_network_reaches_no_listener_but_ssh_and_the_endpoint(lab):
    def reachable(source, host, address):
        listening = lab.ssh(host, "ss -Htln | awk '$4 !~ /^127/ { sub(/.*:/, \"\", $4); print $4 }' | sort -un").split()
        knock = "import socket, sys\nfor port in sys.argv[1:]:\n s = socket.socket(); s.settimeout(3)\n"
        knock += f" s.bind(('{source}', 0)); s.connect_ex(('{address}', int(port))) or print(port)"
        return set(listening), set(lab.ssh("gpu-2", f'python3 -c "{knock}" {" ".join(listening)}').split())

    alias = "ip address %s 192.0.2.200/32 dev $(ip -o route | awk '{ print $3; exit }')"
    lab.ssh("gpu-2", alias % "add")
    # As a rank's listener on a port of its own choosing.
    lab.ssh("gpu-1", "systemd-run -q --unit=random --uid=rackwright python3 -m http.server -d /var/empty 41234")
    try:
        until(lambda: "41234" in lab.ssh("gpu-1", "ss -Htln"))
        listening, reached = reachable("192.0.2.3", "gpu-1", "192.0.2.2")
        assert reached == listening > {"8000", "8001", "26000", "41234"}
        assert reachable("192.0.2.200", "gpu-1", "192.0.2.2")[1] == {"22"}
        assert reachable("192.0.2.200", "front", "192.0.2.6")[1] == {"22", "443"}
    finally:
        lab.ssh("gpu-1", "systemctl stop random")
        lab.ssh("gpu-2", alias % "del")
    lab.ssh("gpu-3", "nft flush ruleset")
    assert lab.findings("--limit", "gpu-3.example") == {("gpu-3", "private-ports"): "fail"}
    assert lab.deploy("-y", "--limit", "gpu-3.example").changed("gpu-3") == {"firewall: rules"}


def test_keys_rotate_with_no_restart_and_a_key_has_a_rate(lab, client):
    workers = "pgrep -P $(systemctl show -P MainPID rackwright-front)"
    before = lab.ssh("front", workers)
    assert client.openai.models.list().data
    lab.edit_spec(lambda spec: spec["endpoint"].update(keys={"two": {"env": "KEY_TWO"}}))
    lab.deploy("-y", "--limit", "front")
    assert lab.ssh("front", workers) == before
    with pytest.raises(openai.AuthenticationError):
        client.openai.models.list()

    with lab.spec_edited(lambda spec: spec["endpoint"].update(requests_per_minute=40)):
        lab.deploy("-y", "--limit", "front")
        fresh = Client(lab)
        found = [fresh.send("GET", "/v1/models", SECRETS["KEY_TWO"]).status_code for _ in range(50)]
        assert (found[0], found[-1]) == (200, 429)
        assert fresh.send("GET", "/v1/models", SECRETS["SMALL_KEY"]).status_code == 200
    lab.deploy("-y", "--limit", "front")


def test_one_node_of_a_replica_is_not_changed_alone(lab):
    before = runtimes(lab)
    lab.edit_spec(lambda spec: spec["serving"][0].update(context=8192))
    run = lab.deploy("-y", "--limit", "gpu-2.example", status=1)
    assert "must restart on gpu-1.example too" in run.output
    assert runtimes(lab) == before
    lab.lab("fault", "gpu-2", "kill-rank")
    until(lambda: status(lab)["replicas"][0]["failures"] and all_routed(lab))


def test_a_rolling_change_fails_no_request(lab, client):
    before = runtimes(lab)
    lab.edit_spec(lambda spec: spec["serving"][0].update(model="Qwen/Qwen3-8B"))
    lab.edit_spec(lambda spec: spec["serving"][1].update(version="1.0.1", port=8100))
    with steady_requests(client, "big") as big, steady_requests(client, "small", 1) as small:
        lab.deploy("-y")
    assert [outcome.error for outcome in [*big, *small] if outcome.error] == []
    assert min(len(big), len(small)) > 10
    assert set(runtimes(lab)).isdisjoint(before) and all_routed(lab)
    assert lab.ssh("gpu-1", "pgrep -fc 'sim containers.*sglang:v1[.]0[.]1'") == "2"


def test_a_change_that_does_not_start_stops_at_the_first_replica_which_is_put_back(lab, client):
    before = runtimes(lab)

    def break_it(spec):
        spec["serving"][0]["arguments"] = ["--no-such-flag"]
        spec["overrides"]["gpu-4.example"]["nccl"] = {"settings": {"NCCL_NET": "untried"}}

    with lab.spec_edited(break_it):
        assert "unrecognized arguments: --no-such-flag" in lab.deploy("-y", status=1).output
        assert all_routed(lab)
        assert "untried" not in lab.ssh("gpu-4", "cat /etc/nccl.conf")
    assert [now != then for now, then in zip(runtimes(lab), before, strict=True)] == [True, True, False, False]
    assert "Rome" in "".join(client.pieces("big"))


def test_a_replica_that_fails_again_and_again_backs_off(lab):
    kill = f"until pid=$({RUNTIME_OF % 'big'}); do sleep 0.2; done; kill -KILL $pid"
    gone = "while [ -e /proc/$pid ]; do sleep 0.2; done"
    lab.ssh("gpu-1", "\n".join([kill, gone] * 3))
    until(lambda: "4" in re.findall(r"backing off: (\d+) s", journal(lab, "gpu-1")))
    until(lambda: all_routed(lab))


def journal(lab, host):
    return lab.ssh(host, "journalctl -u rackwright-replica-big -o cat | grep ^rackwright:")


def test_killing_a_rank_fails_only_its_requests_in_flight_and_it_comes_back(lab, client):
    before, served, failures = runtimes(lab), requests_by_replica(lab), status(lab)["replicas"][0]["failures"]
    with steady_requests(client, "big", 3) as outcomes:
        until(lambda: requests_by_replica(lab)[0] > served[0])
        lab.lab("fault", "gpu-2", "kill-rank")
        killed = time.monotonic()
        until(lambda: status(lab)["replicas"][0]["failures"] > failures and all_routed(lab))
    failed = [outcome for outcome in outcomes if outcome.error]
    assert len(failed) <= 3 and all(outcome.started < killed for outcome in failed), failed
    assert [now != then for now, then in zip(runtimes(lab), before, strict=True)] == [True, True, False, False]


def test_a_replica_whose_health_route_lies_is_restarted_and_a_slow_load_is_not(lab):
    before = runtimes(lab)
    lab.lab("fault", "gpu-3", "slow-load")
    lab.lab("fault", "gpu-3", "generation-dead")
    assert lab.ssh("gpu-3", "curl -s -w '%{http_code}' 127.0.0.1:8000/health") == "200"
    until(lambda: status(lab)["replicas"][1]["state"] == "loading")
    assert "generated nothing" in journal(lab, "gpu-3")
    loading = until(lambda: lab.ssh("gpu-3", RUNTIME_OF % "big", check=False).stdout.strip())
    # Longer than `hang_seconds`.
    time.sleep(45)
    assert lab.cli("status", lab.spec).returncode == 1
    lab.lab("fault", "gpu-3", "mend")
    until(lambda: all_routed(lab))
    after = runtimes(lab)
    assert (after[:2], after[2], after[3] != before[3]) == (before[:2], loading, True)


def test_a_running_replica_on_a_failing_node_is_only_a_spare(lab, client):
    with lab.broken({"gpu-2": ["double-bit-error"]}):
        before = runtimes(lab)
        assert "big: 1 of 2 replicas left out" in lab.deploy("-y", status=1).output
        served = requests_by_replica(lab)
        with steady_requests(client, "big") as outcomes:
            until(lambda: len(outcomes) > 10)
        assert (requests_by_replica(lab)[0], runtimes(lab)) == (served[0], before)
        lab.ssh("gpu-3", "systemctl stop rackwright-replica-big")
        until(lambda: status(lab)["replicas"][0]["routed"])
        assert "Rome" in "".join(client.pieces("big"))
    lab.deploy("-y")
    assert all_routed(lab)


def test_the_address_moves_and_after_a_power_cut_all_serves_again_in_any_order(lab, client):
    holder = next(node["host"] for node in status(lab)["nodes"] if "holds" in node["detail"])
    lab.lab("fault", holder, "power-off")
    other = "gpu-4" if holder.startswith("front") else "front"
    until(lambda: "192.0.2.254" in lab.ssh(other, "ip address"))
    assert "Rome" in "".join(Client(lab).pieces("big"))

    lab.each(lambda host: lab.cli("lab", "fault", host, "power-off"), [*GPU_HOSTS, "front"])
    for hosts in (["front", "gpu-2", "gpu-3"], ["gpu-1", "gpu-4"]):
        lab.each(lambda host: lab.lab("reboot", host), hosts)
    until(lambda: all_routed(lab))
    assert "Rome" in "".join(Client(lab).pieces("big"))
    assert lab.findings() == {}


def test_a_model_moves_to_another_node_with_no_failed_request_and_an_embedding_model_joins(lab, client):
    def move(spec):
        big, small = spec["serving"]
        embedder = {"name": "embed", "model": small["model"], "hosts": "gpu-4.example", "tp": 1}
        spec["serving"] = [big, embedder | {"arguments": ["--runner", "pooling"]}]
        big.update(hosts="gpu-[3-4].example")

    lab.ssh("gpu-3", "systemctl stop rackwright-replica-big")
    lab.edit_spec(move)
    with steady_requests(client, "big") as outcomes:
        lab.deploy("-y")
    assert [outcome.error for outcome in outcomes if outcome.error] == []
    assert lab.ssh("gpu-1", "pgrep -f 'sim (vll[m]|container[s])' || true") == ""
    assert len(client.openai.embeddings.create(model="embed", input="a", encoding_format="float").data) == 1
