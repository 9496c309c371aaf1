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
      - name: Download timm's scripts, as docs/training.md says
        run: |
          curl -fL --create-dirs -o "timm-scripts/#1.py" "https://raw.githubusercontent.com/huggingface/pytorch-image-models/v$(python -c 'import timm; print(timm.__version__)')/{train,validate,inference,benchmark,onnx_export}.py"
      - name: Run the README's commands, from photos to an exported file
        run: pytest --slow tests/test_docs.py::test_the_commands_of_the_readme
        env:
          TIMM_SCRIPTS: timm-scripts
          TIMM_REFINED_HUB: "1"
      - run: ruff check . && ruff format --check . && mypy
