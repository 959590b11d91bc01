"""Gives the API server our CRDs, and makes sure that no operator acts on what the tests apply."""

import pytest
from support import chart


@pytest.fixture(scope="package", autouse=True)
def crds(kubernetes_node):
    chart.uninstall()
    chart.apply_crds()
