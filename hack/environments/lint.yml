name: tensor-operator-lint
channels: [conda-forge, nodefaults]
dependencies:
  - clang-tools=22
  - clang-format=22
  - clang=22
  - ruff
  - shellcheck
  - actionlint
