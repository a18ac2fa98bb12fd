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
    name: newest versions
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: bash .ci/run

  lowest:
    name: lowest declared versions
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: pip install uv
      - run: uv venv && uv pip install --resolution lowest-direct --editable ".[test]"
      - run: .venv/bin/pytest -n 2
