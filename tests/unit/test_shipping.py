"""What goes to a run and what comes back, and the other parts of runs that need no cluster."""

import io
import math
import random
import re
import subprocess
import tarfile

import pytest
import tensor_operator
from support.archives import archive_of
from tensor_operator import ClusterError
from tensor_operator._progress import Position, Trainings
from tensor_operator._runs import folder, launch, results
from tensor_operator._runs.display import Display
from tensor_operator._runs.journal import Journals, Snapshot, Stepped, Value
from tensor_operator._runs.lines import Lines
from tensor_operator._runs.retention import Retention
from tensor_operator._runs.status import Status, with_progress


def make(root, *names, **texts):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(texts.get(name, ""))


def shipped(root):
    paths = folder.files_to_ship(root / "train.py")
    return {it.relative_to(root).as_posix() for it in paths if it.is_symlink() or it.is_file()}


@pytest.mark.parametrize("seed", range(150))
def test_what_is_shipped_is_what_git_does_not_ignore(tmp_path, seed):
    choose = random.Random(seed)
    folders, files = ["a", "b", "data"], ["x.py", "y.npy", "data.csv", "key.pem", "c"]
    root = tmp_path / "project"
    paths = ["/".join([*choose.choices(folders, k=choose.randrange(4)), it]) for it in files * 5]
    make(root, "train.py", *paths)

    def pattern():
        parts = choose.choices([*folders, "*", "**"], k=choose.choice([0, 0, 0, 1, 2]))
        last = choose.choice([*files, *folders, "*", "*.npy", "*.py", "d*", "[xy].*", "*/", "a/"])
        return choose.choice(["", "", "", "!", "/"]) + "/".join([*parts, last])

    for place in choose.sample([root, root / "a", root / "b/a"], 2):
        lines = [pattern() for _ in range(choose.randint(1, 4))]
        make(place, ".gitignore", **{".gitignore": "\n".join(lines)})
    (tmp_path / ".gitignore").write_text(choose.choice(["*.pem", "/project/a", "project/*/c", ""]))
    git = ["git", "-c", "core.excludesFile=", "-C", root]
    subprocess.run(["git", "init", "--quiet", "--template=", tmp_path], check=True)
    listed = subprocess.check_output(
        [*git, "ls-files", "--others", "--exclude-standard"], text=True
    )
    assert shipped(root) == {"train.py", *listed.split()}


def test_secrets_environments_and_links_that_leave_are_never_shipped(tmp_path, caplog):
    root = tmp_path / "project"
    private = [".env", "deep/.env.local", ".ENV", ".git/config", "sub/.git", "a/__pycache__/b.pyc"]
    private += [".venv/pyvenv.cfg", "odd name/pyvenv.cfg", "odd name/lib/x.py", "c/conda-meta/x"]
    make(root, "train.py", "env/maze.py", ".gitignore", *private, **{".gitignore": "!.env\n!.git"})
    make(tmp_path, "outside")
    (root / "out").symlink_to(tmp_path / "outside")
    (root / "in").symlink_to(root / "env/maze.py")
    (root / "alias").symlink_to(".env")
    (root / ".env").write_text("hunter2")
    assert shipped(root) == {"train.py", "env/maze.py", ".gitignore", "in", "alias"}
    assert f"{root / 'out'} is not shipped" in caplog.text

    folder.pack(root, folder.files_to_ship(root / "train.py"), file := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(file.getvalue())) as archive:
        archive.extractall(tmp_path / "pod", filter="data")
    assert (tmp_path / "pod/in").resolve() == tmp_path / "pod/env/maze.py"
    assert not (tmp_path / "pod/alias").exists()


def test_a_home_directory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    make(tmp_path, "train.py", ".ssh/key", "project/train.py")
    with pytest.raises(ValueError, match="home directory"):
        shipped(tmp_path)
    assert shipped(tmp_path / "project") == {"train.py"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_gitignore_as_windows_saves_it(tmp_path, encoding):
    make(tmp_path, "train.py", "key.pem", "data/x")
    (tmp_path / ".gitignore").write_bytes("*.pem\r\n# é\r\n\r\n!\r\ndata/  \r\n".encode(encoding))
    if encoding == "utf-16":
        with pytest.raises(ValueError, match=r"\.gitignore must be saved as UTF-8"):
            shipped(tmp_path)
    else:
        assert shipped(tmp_path) == {"train.py", ".gitignore"}


def test_a_folder_that_is_too_large_is_refused_before_any_request(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    make(tmp_path, "train.py", "data/huge.npy", "big.csv")
    for name, size in [("data/huge.npy", 10**12), ("big.csv", 5 * 10**8)]:
        with (tmp_path / name).open("wb") as file:
            file.truncate(size)
    with pytest.raises(
        ValueError, match=r"256 MB.*huge.npy \(1,000,000.0 MB\), big.csv.*gitignore"
    ):
        tensor_operator.start("demo", tmp_path / "train.py")
    monkeypatch.setattr(folder, "MOST_FILES", 2)
    with pytest.raises(ValueError, match="over 2 files"):
        tensor_operator.start("demo", tmp_path / "train.py")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"script": "missing.py"}, "there is no file"),
        ({"script": "book.ipynb"}, "is a notebook"),
        ({"args": "--epochs 5"}, "args must be a list"),
        ({"args": ["a\0"]}, "args must hold no NUL"),
        ({"name": "My Run"}, "name must be"),
        ({"requirements": "pandas"}, "requirements must be a list, or a file"),
        ({"env": {"A=B": 1}}, "env has 'A=B'"),
        ({"storage": "lots"}, "storage must be a size"),
        ({"storage": "10"}, "storage must be a size"),
    ],
)
def test_bad_arguments_are_named(tmp_path, monkeypatch, options, message):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.chdir(tmp_path)
    make(tmp_path, "train.py", "book.ipynb")
    with pytest.raises(ValueError, match=message):
        tensor_operator.start("demo", **{"script": "train.py"} | options)


@pytest.mark.parametrize(
    ("script", "stem"),
    [("Train_MNIST.py", "train-mnist"), ("01 é.py", "run"), ("a" * 99, "a" * 30)],
)
def test_any_scripts_name_makes_a_runs(tmp_path, script, stem):
    assert launch.name_for(tmp_path / script)[:-7] == stem


@pytest.mark.parametrize(
    "members",
    [
        {"../escaped": b"x"},
        {"a/../../escaped": b"x"},
        {"../escaped/../out/back": b"x"},
        {"{root}/escaped": b"x"},
        {"link": "..", "link/escaped": b"x"},
        {"mine/escaped": b"x"},
        {"pointer": b"x"},
    ],
)
def test_a_download_writes_nothing_outside_its_folder(tmp_path, members):
    (out := tmp_path / "out").mkdir()
    (out / "mine").symlink_to(tmp_path)
    (out / "pointer").symlink_to(tmp_path / "escaped")
    archive = archive_of({name.format(root=tmp_path): it for name, it in members.items()})
    try:
        written = results.unpack(io.BytesIO(archive), out, lambda _: None)
    except ClusterError as error:
        assert "refusing" in str(error)
    else:
        assert all(it.is_relative_to(out) for it in written)
    assert list(tmp_path.iterdir()) == [out]


def test_a_download_that_is_cut_short_spoils_no_earlier_file(tmp_path):
    (tmp_path / "model").write_text("earlier")
    with pytest.raises(tarfile.ReadError):
        results.unpack(io.BytesIO(archive_of({"model": bytes(50_000)})[:30_000]), tmp_path, int)
    assert {it.name: it.read_text() for it in tmp_path.iterdir()} == {"model": "earlier"}


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_the_log_has_each_lines_last_state_as_plain_text(size):
    data = "é\r\n\x1b[1m1/9\x1b[0m\b\b\r9/9 ━\n\n\x1b]0;title\x07\tend".encode() + b"\xff"
    lines, pieces = Lines(), [data[at : at + size] for at in range(0, len(data), size)]
    got = [line for piece in [*pieces, b""] for line in lines.add(piece)]
    assert got == ["é", "9/9 ━", "", "]0;title\tend\ufffd"]


def test_only_copies_that_their_readers_have_replaced_are_dropped():
    retention = Retention(spare_bytes=10)
    looks = {
        "a": ["best"],
        "b": ["best", None],
        "c": ["best", "file"],
        "d": ["best"],
        "e": ["best"],
    }
    for step, (file, its) in enumerate(looks.items()):
        retention.add(file, 10)
        for reader in its:
            retention.note(file, reader, step)
    assert retention.take_spent(committed=1, current=set()) == []
    assert retention.take_spent(committed=4, current={"a"}) == []
    assert retention.take_spent(committed=4, current=set()) == ["a"]
    assert retention.take_spent(committed=5, current=set()) == ["d"]


def test_a_journal_that_is_cut_after_its_snapshot_opens_at_that_snapshot(tmp_path):
    def opened():
        return Journals(tmp_path, 10**6, lambda: None).open("call")

    journal = opened()
    journal.append(Stepped(0, ["first"]))
    journal.commit(Snapshot(1, {0: Value(2, lambda at: [at])}))
    journal.close()
    (entries,) = tmp_path.glob("*/entries")
    whole = entries.read_bytes()
    for extra in [whole[:count] for count in range(len(whole))] + [bytes(9)]:
        entries.write_bytes(whole + extra)
        journal = opened()
        assert (journal.next, journal.snapshot.values[0].slice(1)) == (Stepped(0, ["first"]), [1])
        journal.take()
        assert journal.next is None
        journal.end_playback(1)
        journal.close()
        assert entries.read_bytes() == whole


def test_progress_has_the_speed_the_time_left_and_the_end():
    now = [0.0]
    trainings = Trainings(lambda: now[0])
    with trainings.track("mnist", lambda: True) as training:
        assert trainings.reports() == [{"id": 1, "model": "mnist", "state": "starting"}]
        for now[0], epoch, step in [(1, 1, 90), (2, 1, 100), (3, 2, 10)]:
            logs = {"loss": math.nan, "matrix": [1, 2]}
            history = {"loss": [3.0], "val_loss": [2.0]}
            training.note(Position(epoch, 3, step, 100), logs, history, is_played_back=False)
            (report,) = trainings.reports()
        status = with_progress(Status("Running"), report)
        assert (status.epoch, status.steps_per_second, status.seconds_left) == (2, 10, 19)
        assert math.isnan(status.logs["loss"]) and status.logs.keys() == {"loss", "val_loss"}
    assert trainings.reports()[0]["state"] == "stopped early"
    now[0] += 11
    assert trainings.reports() == []


def test_a_terminal_gets_the_wait_and_then_a_bar_with_nothing_to_obey(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    display = Display(is_wanted=True)
    display.show(Status("Pending", "waiting in\nthe queue {team}"))
    display.show(Status("Running", "", 0, "net", 2, 5, 30, 60, {"\x1b[2Jloss": 0.5}, 12.0, 75))
    display.close()
    waiting, training = [it.strip() for it in terminal.getvalue().split("\r") if it.strip()][:2]
    assert waiting == "Pending: waiting in the queue {team}"
    assert re.fullmatch(r"Epoch 2/5 \|#+ +\| 30/60, 12 steps/s, 01:15 left, loss 0.5", training)
