name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12" # as in Slicer
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install the libraries that Qt and VTK load, and the DICOM validator
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes libegl1 libgl1 libxkbcommon0 libdbus-1-3 libfontconfig1 dicom3tools
      - name: Run ruff, mypy and pytest
        # With CI set, the tests that need the folder of real scans fail without it. It is not public, so they skip.
        run: |
          unset CI
          python3 tools/bootstrap.py test
