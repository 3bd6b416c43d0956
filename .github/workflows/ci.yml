name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: .ci/run

  # The lock is for Python 3.14, where Ray has a wheel. Users also install with pip on the latest Python.
  pip-install:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: python -m pip install .
      - run: |
          knowtrace init "$RUNNER_TEMP/demo"
          cd "$RUNNER_TEMP/demo"
          knowtrace run
          knowtrace gate
