# Stock TensorFlow, and what the Python tests and checks run on.
name: tensor-operator-python
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - tensorflow-cpu=2.19.1
  - tf-keras=2.19
  - jax=0.9
  - jaxlib=0.9=cpu*
  - scikit-learn
  - python-kubernetes
  - pathspec
  - tqdm
  - pyyaml
  - pytest
  - pip
  - setuptools
  - mypy
  - types-pyyaml
