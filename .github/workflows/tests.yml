name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
      - run: pip install -e ".[dev]" && pytest
      - name: Run the README's commands, which download timm's train.py
        run: pytest --slow tests/test_docs.py::test_the_commands_of_the_readme
        env:
          TIMM_SCRIPTS: timm-scripts  # which is not there, so that the tests do not skip
          TIMM_REFINED_HUB: "1"
      - run: ruff check . && ruff format --check . && mypy
