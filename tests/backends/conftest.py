"""Marks each test by the kernels that its fixtures give it, so that the sanitizers get a new one unasked."""

from pathlib import Path

import hypothesis
import pytest

from cnn_mr.backends.native.build import INSTRUCTION_SETS


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent) and not item.get_closest_marker("unsanitized"):
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            backend = parameters.get("backend") or parameters.get("cuda")
            is_native = "instruction_sets" in item.fixturenames and "shim" not in item.fixturenames
            # The shim would compile the kernels of each shape that hypothesis draws.
            if backend == "cuda-shim" and not hypothesis.is_hypothesis_test(item.obj):
                item.add_marker(pytest.mark.cuda_kernels)
            elif backend in INSTRUCTION_SETS or is_native:
                item.add_marker(pytest.mark.native_kernels)
