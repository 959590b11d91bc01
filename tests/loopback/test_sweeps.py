"""The manual's examples of Optuna and KerasTuner, as written. `hack/test-keras-hub` runs this."""

import re
from functools import partial

import pytest
import tensor_operator
from support import ROOT
from tensor_operator._transport.workers import Workers

PAGE = (ROOT / "docs/sweeps.md").read_text()
START, OPTUNA, KERAS_TUNER = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize(
    ("example", "trials"), [(OPTUNA, 8), (KERAS_TUNER, 4)], ids=["Optuna", "KerasTuner"]
)
def test_every_trial_trains_on_the_workers(
    operator, tmp_path, monkeypatch, capsys, example, trials
):
    for index in (0, 1):
        operator.add("worker", index)
    connect = partial(tensor_operator.connect, gateway=operator.address)
    monkeypatch.setattr(tensor_operator, "connect", connect)
    monkeypatch.chdir(tmp_path)
    said = []
    monkeypatch.setattr(Workers, "say", lambda training, line: said.append((training, line)))
    exec(START + example, {})
    assert re.fullmatch(r"\{.*'units': \d+.*\}", capsys.readouterr().out.splitlines()[-1])
    # A training says this again if it moves to a worker that other trials have left.
    assert len({training for training, line in said if line.startswith("running on")}) == trials
