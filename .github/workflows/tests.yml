name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Lint, tests, manual and wheel
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # The last version is the default. The wheel is built and tested on the other.
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.15
            3.14
      - run: .ci/run
