name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: Every test, command: .ci/run}
          - {name: Oldest Kubernetes, command: make test-oldest}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # The tests need root, for namespaces and loop devices.
      - run: sudo sh -c "$COMMAND"
        env:
          COMMAND: ${{ matrix.command }}
