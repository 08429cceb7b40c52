name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    name: ${{ matrix.distribution.name }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
        distribution:
          - { name: everycall, folder: . }
          - { name: everycall-recorder, folder: everycall-recorder }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install build cibuildwheel
      # Each sdist stands alone, so both are built alike, with the settings in pyproject.toml.
      - run: python -m build --sdist --outdir dist ${{ matrix.distribution.folder }}
      - run: cibuildwheel --output-dir dist dist/*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.distribution.name }}-${{ matrix.os }}
          path: dist
