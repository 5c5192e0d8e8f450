name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          # Lint runs on one Python only: mypy's verdict follows NumPy's version, and so Python's.
          - { python: "3.11", command: .ci/run, index: "https://download.pytorch.org/whl/cpu" }
          - { python: "3.10", command: make test }
          - { python: "3.13", command: make test }
          - { python: "3.12", command: make test-released }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # The released chapters and solutions come from git.
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: pyproject.toml
      - run: ${{ matrix.command }}
        env:
          PIP_EXTRA_INDEX_URL: ${{ matrix.index }}
