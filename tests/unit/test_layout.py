"""The repository's layout, the checks in `make lint` that keep it, and the check of the host."""

import ast
import re
import shutil
import sys

import pytest
from support import ROOT, run

CPP = ("lib", "domain", "controllers", "operator", "gateway", "cli", "worker")


def test_the_readme_maps_every_top_level_folder():
    files = run("git", "ls-files", cwd=ROOT).stdout.split()
    folders = {file.split("/")[0] for file in files if "/" in file and file[0] != "."}
    section = (ROOT / "README.md").read_text().partition("## Source")[2]
    assert len(folders) <= 14
    assert set(re.findall(r"`(\w+)/`", section)) == folders


def test_every_header_opens_by_saying_what_it_is_for():
    headers = [file for folder in CPP for file in (ROOT / folder).rglob("*.hpp")]
    assert len(headers) > 80
    opening = r"(// .*\n)*// .*\.\n#pragma once"
    assert [file for file in headers if not re.match(opening, file.read_text())] == []


def test_every_source_without_a_header_opens_by_saying_what_it_is_for():
    sources = [file for folder in CPP for file in (ROOT / folder).rglob("*.cpp")]
    # The others open by including the header that says it for them.
    opening = r'(// .*\n)*// .*\.\n|#include "[\w/]+\.hpp"\n\n'
    own = [it for it in sources if not it.stem.endswith("_test")]
    assert len(own) > 80
    assert [file for file in own if not re.match(opening, file.read_text())] == []


def test_every_python_module_opens_by_saying_what_it_is_for():
    modules = [ROOT / it for it in run("git", "ls-files", "*.py", cwd=ROOT).stdout.split()]
    assert len(modules) > 200
    assert [it for it in modules if not ast.get_docstring(ast.parse(it.read_text()))] == []


@pytest.mark.parametrize(
    ("file", "include"),
    [
        ("lib/support/text.cpp", '"lib/kube/object.hpp"'),
        ("lib/kube/client.cpp", '"domain/api/pool.hpp"'),
        ("domain/view/pod.cpp", '"lib/kube/client.hpp"'),
        ("domain/hpa/behavior.cpp", "<controllers/pool/plan.hpp>"),
        ("controllers/pool/plan.cpp", '"operator/metrics.hpp"'),
        ("gateway/page/observer.cpp", '"controllers/common/scraper.hpp"'),
        ("cli/main.cpp", '"cli/../controllers/pool/plan.hpp"'),
    ],
)
def test_an_include_that_points_the_wrong_way_is_named(tmp_path, file, include):
    for folder in CPP:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    run(ROOT / "hack/check-layers", cwd=tmp_path)
    (tmp_path / file).write_text(f"#include {include}\n")
    result = run(ROOT / "hack/check-layers", cwd=tmp_path, check=False)
    assert result.returncode == 1 and f"{file}:1:#include {include}" in result.stdout


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("_graph/rules.py", "from .._keras import Options"),
        ("_transport/eager/runners.py", "from ... import _cluster"),
        ("_runs/launch.py", "import tensor_operator._tensorflow"),
    ],
)
def test_an_import_that_points_the_wrong_way_is_named(tmp_path, file, line):
    package = shutil.copytree(ROOT / "python/tensor_operator", tmp_path / "tensor_operator")
    command = sys.executable, ROOT / "hack/check_imports.py", package
    run(*command)
    (package / file).write_text(line)
    result = run(*command, check=False)
    assert result.returncode == 1 and f"{file}:1: " in result.stderr


def test_the_crds_stay_small():
    assert [file.stat().st_size < 100_000 for file in (ROOT / "crds").iterdir()] == [True, True]


def test_a_missing_prerequisite_is_named_with_its_remedy(tmp_path):
    script = (ROOT / "hack/prepare-host").read_text()
    as_nobody = run("setpriv", "--reuid=65534", "bash", "-c", script, check=False)
    assert as_nobody.returncode == 1 and "needs root" in as_nobody.stderr

    (tmp_path / "uname").write_text("#!/bin/sh\necho Darwin arm64\n")
    (tmp_path / "uname").chmod(0o755)
    on_a_mac = run("/bin/bash", "-c", script, env={"PATH": str(tmp_path)}, check=False)
    assert "virtual machine" in on_a_mac.stderr
