"""`kubectl tensor render`, `simulate` and `import` on files, and mistakes on the command line."""

import json
import re
from xml.etree import ElementTree

import pytest
import yaml
from support import INPUTS, ROOT, busybox, cluster
from support.cli import on_path, refusal, tensor
from support.tfjobs import role, tfjob

MANIFEST = ROOT / "examples/traces/cluster.yaml"
TRACE = ROOT / "examples/traces/day.csv"


def test_render_says_what_it_cannot_check():
    def render(job, **options):
        return tensor("render", "-f", "-", input=json.dumps(cluster(job)), **options)

    assert render({}).stderr == ""
    assert "cannot be checked offline" in render({"template": {"spec": {"oops": 1}}}).stderr
    nameless = render({"runtime": "Custom", "template": {}}, check=False)
    assert "template: the operator would refuse this" in nameless.stderr


def test_render_prints_the_same_as_yaml_and_as_json(tmp_path):
    text = json.dumps(
        cluster({"replicas": 2, **busybox("echo 'on: 1e3'\n\x1b", args=["no", "010"])})
    )
    as_yaml = list(yaml.safe_load_all(tensor("render", "-f", "-", input=text).stdout))
    as_json = tensor("render", "-f", "-", "-o", "json", input=text, env=on_path(KUBECONFIG="none"))
    assert json.loads(as_json.stdout)["items"] == as_yaml
    assert [each["kind"] for each in as_yaml].count("Pod") == 2


def simulate(manifest=MANIFEST, trace=TRACE):
    return tensor(
        "simulate", "-f", manifest, "--job", "worker", "--trace", trace, "-o", "json"
    ).stdout


SAVED_AS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "comment in Latin-1": lambda text: ("# café\n" + text).encode("latin-1"),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_people_save_them(tmp_path, save):
    manifest, trace = tmp_path / "cluster.yaml", tmp_path / "day.csv"
    manifest.write_bytes(save(MANIFEST.read_text()))
    trace.write_bytes(save(TRACE.read_text()))
    assert tensor("render", "-f", manifest).stdout == tensor("render", "-f", MANIFEST).stdout
    assert simulate(manifest, trace) == simulate()


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_that_were_joined_with_cat(tmp_path, save):
    manifest, trace = tmp_path / "cluster.yaml", tmp_path / "day.csv"
    texts = [MANIFEST.read_text().replace("name: batch", f"name: {name}") for name in "ab"]
    manifest.write_bytes(b"".join(map(save, texts)))
    joined = tensor("render", "-f", manifest)
    assert joined.stdout == tensor("render", "-f", "-", input="---\n".join(texts)).stdout
    assert "kubectl needs a line of ---" in joined.stderr
    header, *rows = TRACE.read_text().splitlines(keepends=True)
    trace.write_bytes(save("".join([header, *rows[:9]])) + save("".join([header, *rows[9:]])))
    assert simulate(trace=trace) == simulate()


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_trace_in_utf_16_with_no_byte_order_mark_is_refused_for_that(tmp_path, encoding):
    trace = tmp_path / "day.csv"
    trace.write_text(TRACE.read_text(), encoding)
    said = refusal("simulate", "-f", MANIFEST, "--trace", trace)
    assert said == f"{trace}: this is not UTF-8; save it so"


def test_json_as_python_writes_it_and_yaml_from_markdown():
    text = (INPUTS / "escaped-emoji.json").read_text()
    assert tensor("render", "-f", "-", input=text * 2).stdout.count("kind: TensorPool\n") >= 2
    manifest = cluster(busybox("echo \N{ROCKET} \\ud83d\\ude80"))
    rendered = tensor("render", "-f", "-", "-o", "json", input=json.dumps(manifest)).stdout
    (pod,) = [each for each in json.loads(rendered)["items"] if each["kind"] == "Pod"]
    assert pod["spec"]["containers"][0]["command"][2] == "echo \N{ROCKET} \\ud83d\\ude80"
    fenced = tensor("render", "-f", "-", input=f"```yaml\n{MANIFEST.read_text()}```\n")
    assert fenced.stdout == tensor("render", "-f", MANIFEST).stdout


@pytest.mark.parametrize(
    ("manifest", "trace", "expected"),
    [
        ("traces/cluster.yaml", "traces/dates.csv", [1, 4, 4]),
        ("traces/cluster.yaml", "traces/missing-sample.csv", [4, 4, 4]),
        ("traces/cluster.yaml", "traces/thousands.tsv", ":2: 1.250 may be a fraction or thousands"),
        ("traces/cluster.yaml", "traces/stray-quote.csv", ":2: a quote that opens here"),
        ("sidecar-request.yaml", "sidecar-request.csv", [1, 1]),
    ],
)
def test_traces_from_other_tools(manifest, trace, expected):
    if isinstance(expected, str):
        assert expected in refusal("simulate", "-f", INPUTS / manifest, "--trace", INPUTS / trace)
    else:
        rows = json.loads(simulate(INPUTS / manifest, INPUTS / trace))
        assert [row["replicas"] for row in rows] == expected


def test_anchors_and_several_documents(tmp_path):
    path = tmp_path / "all.yaml"
    merged = MANIFEST.read_text().replace("minReplicas: 1", "<<: &least {minReplicas: 1}")
    path.write_text(f"---\nkind: ConfigMap\n---\n# nothing\n---\n{merged}...\n")
    result = tensor("render", "-f", path)
    assert result.stdout == tensor("render", "-f", MANIFEST).stdout
    assert (
        result.stderr
        == f"warning: {path}:2: kind: ConfigMap is not TensorCluster, so it is left out\n"
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("maxReplicas", "maxReplica", r"11: .*autoscaling.maxReplica: .*did you mean maxReplicas"),
        ("TensorCluster", "TensorClustre", "3: kind: .*did you mean TensorCluster"),
        ("value: 4", "value: 0", r"19: .*scaleUp.policies\[0\].value: must be at least 1"),
        ("  name: batch", "\tname: batch", "5: a tab"),
        ("kind: ", "kind:\xa0", "3: a no-break space"),
        ("name: batch", "name: caf\udce9", "5: this is not UTF-8"),
    ],
)
def test_a_fault_is_given_with_its_file_and_line(tmp_path, old, new, message):
    path = tmp_path / "cluster.yaml"
    path.write_text(MANIFEST.read_text().replace(old, new), "utf-8", "surrogateescape")
    assert re.match(f"{path}:{message}", refusal("render", "-f", path))


PAST_LIMITS = {
    "size": "#" * (1 << 20) + "\n",
    "nesting": "[" * 500_000,
    "block nesting": "- " * 400_000,
    "aliases": "a0: &a0 [x, x]\n"
    + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(99)),
    "long key": f"? {'k' * 400_000}\n:\n" + "- 1\n" * 100_000,
}


@pytest.mark.parametrize("text", PAST_LIMITS.values(), ids=PAST_LIMITS)
@pytest.mark.parametrize("command", ["render", "import"])
def test_input_past_a_limit_is_refused(command, text):
    assert re.match("stdin:.* limit of", refusal(command, "-f", "-", input=text))


def test_simulate_makes_one_decision_for_each_row():
    trace = "Load\n\nSECONDS;Pending_Tasks\n0;95,5\n;\n599;95,5\n600;95,5\n1200;0\n2400;0\n"
    flags = ("simulate", "-f", MANIFEST, "--job", "worker", "--trace", "-", "--replicas", "2")
    expected = [
        {"seconds": seconds, "replicas": replicas}
        for seconds, replicas in [(0, 6), (599, 6), (600, 10), (1200, 10), (2400, 1)]
    ]
    assert json.loads(tensor(*flags, "-o", "json", input=trace).stdout) == expected
    assert yaml.safe_load(tensor(*flags, "-o", "yaml", input=trace).stdout) == expected
    table = tensor(*flags, input=trace).stdout
    assert "wants 10, held at 6 by the policy of 4 pods per 600 s" in table
    assert table.endswith("\n6.00 pod-hours; short of capacity for 600 s of 2400 s\n")
    assert refusal(*flags, input=trace + "3000;many\n").startswith(
        'stdin:10: pending_tasks is "many"'
    )
    assert "no job named" in refusal(*flags, "--job", "ps", input=trace)


def test_a_long_trace_makes_a_small_plot(tmp_path):
    trace = "seconds,pending_tasks\n" + "".join(f"{i},{i % 7000 // 40}\n" for i in range(100_000))
    plot = tmp_path / "plot.svg"
    flags = ("simulate", "-f", MANIFEST, "--trace", "-", "-o", "json")
    assert len(json.loads(tensor(*flags, "--plot", plot, input=trace).stdout)) == 100_000
    assert plot.stat().st_size < 100_000
    words = "".join(ElementTree.parse(plot).getroot().itertext())
    assert all(word in words for word in ("pod-hours", "replicas", "pending_tasks", "25 h"))
    assert "No such file" in refusal(*flags, "--plot", tmp_path / "no/plot.svg", input=trace)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stauts demo", "did you mean status?"),
        ("rollout histroy demo", "did you mean history?"),
        ("status demo --wacth", "did you mean --watch?"),
        ("status", "NAME is required"),
        ("status demo -o xml", "must be json or yaml or wide"),
        ("scale demo --replicas 4001", "from 0 to 4000"),
        ("logs demo --since soon", "such as 30s"),
    ],
)
def test_a_wrong_command_line_exits_with_2(line, message):
    assert message in refusal(*line.split(), code=2)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (tfjob({"Worker": role(replicas="two")}), "Worker.replicas: must be a whole number"),
        (tfjob({"Worker": role(restartPolicy="never")}), "did you mean Never?"),
        (tfjob({"Worker": role(), "worker": role()}), "twice, in other letter case"),
        (tfjob({"Chief": role(), "Master": role()}), "Chief or Master, not both"),
        (tfjob({"Worker": {}}), "needs a container named tensorflow"),
        (tfjob({"Worker": role(9090)}), "containers: port 9090 is taken"),
        (tfjob({}), "spec.tfReplicaSpecs: must be a mapping with a role"),
        (tfjob(name="a" * 56), "at most 55"),
        (tfjob(cleanPodPolicy=3), "spec.cleanPodPolicy: must be text"),
        (tfjob() | {"kind": "PyTorchJob"}, "PyTorchJob is not TFJob"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_run_is_refused_in_the_tfjobs_own_terms(manifest, message):
    line = refusal("import", "-f", "-", input=yaml.safe_dump(manifest))
    assert re.match(r"stdin:\d+: ", line) and message in line


def test_a_list_of_tfjobs_becomes_a_list():
    listed = {"kind": "List", "items": [tfjob(name="a"), tfjob(name="b")]}
    result = json.loads(tensor("import", "-f", "-", "-o", "json", input=json.dumps(listed)).stdout)
    assert [each["metadata"]["name"] for each in result["items"]] == ["a", "b"]
