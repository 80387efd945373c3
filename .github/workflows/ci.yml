name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm # Debian, for the packages that .ci/run installs
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  core:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install --yes clang g++-aarch64-linux-gnu qemu-user
      - run: make sanitize test-ports

  wheels:
    if: github.ref_type == 'tag' || github.event_name == 'workflow_dispatch'
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: pipx run cibuildwheel
      - if: matrix.os == 'ubuntu-24.04'
        run: pipx run build --sdist --outdir wheelhouse
      - uses: actions/upload-artifact@v4
        with:
          name: distributions-${{ matrix.os }}
          path: wheelhouse/
