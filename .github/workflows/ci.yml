name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 5 1,15 * *" # New releases of dependencies can break an unchanged package.

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.stack }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", stack: "anndata 0.12, pandas 2" }
          - { python: "3.13", stack: "newest anndata, scanpy and pandas" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run

  lowest:
    name: lowest declared versions
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install uv
      - run: uv venv && uv pip install --resolution lowest-direct --editable ".[test]"
      - run: .venv/bin/pytest -n 2
