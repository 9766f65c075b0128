"""A damaged file of weights is refused with its name, or gives operands that are safe to use.

TILEMUL_TEST_CASES and TILEMUL_TEST_SEED choose the damage, as they do for the C++ tests.
"""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import tilemul as tm

FILE = (Path(__file__).parent / "data" / "version1.safetensors").read_bytes()
DATA_START = 8 + int.from_bytes(FILE[:8], "little")

WORDS = ["Scaled", "Packed", "Sparse", "int4", "int8", "mxfp4", "nvfp4", "numpy", "F16", "U8", "I32", "F4"]
NUMBERS = st.builds(
    lambda sign, power, step: sign * 2**power + step,
    st.sampled_from([1, 1, -1]),
    st.integers(0, 8) | st.sampled_from([31, 32, 62, 63, 64, 200]),
    st.integers(-1, 1),
)
SCALARS = st.none() | st.booleans() | NUMBERS | st.floats() | st.sampled_from(WORDS) | st.text(max_size=3)
VALUES = SCALARS | st.lists(NUMBERS, max_size=10) | st.dictionaries(st.text(max_size=3), SCALARS, max_size=2)


def fuzz(test):
    cases = int(os.environ.get("TILEMUL_TEST_CASES") or 300)
    limited = settings(max_examples=cases, deadline=None, database=None)(given(data=st.data())(test))
    return seed(int(os.environ.get("TILEMUL_TEST_SEED") or 0))(limited)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "weights.safetensors"


def places(node):
    """Each container in a JSON value, with each of its keys."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def damage(data, document):
    for _ in range(data.draw(st.integers(1, 2))):
        everywhere = list(places(document))
        if not everywhere:
            return
        container, key = everywhere[data.draw(st.integers(0, len(everywhere) - 1))]
        if data.draw(st.integers(0, 5)) == 0:
            del container[key]
        else:
            container[key] = data.draw(NUMBERS | VALUES)


def with_header(header):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + FILE[DATA_START:]


def refusal(path, contents):
    """The error's message, or None after using all that was loaded."""
    path.write_bytes(contents)
    try:
        loaded = tm.load(path, framework="numpy")
    except (ValueError, NotImplementedError) as error:
        message = str(error)
    else:
        for value in loaded.values():
            if hasattr(value, "to_dense"):
                assert value.to_dense().shape == value.shape
        return None
    assert path.name in message
    return message


@fuzz
def test_damaged_bytes(path, data):
    contents = bytearray(FILE)
    for _ in range(data.draw(st.integers(1, 3))):
        first = data.draw(st.integers(0, len(FILE) - 1))
        contents[first : first + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=2))
    message = refusal(path, contents)
    assert message or contents[DATA_START - len(FILE) :] == FILE[DATA_START:]


@fuzz
def test_a_damaged_list_of_tensors(path, data):
    header = json.loads(FILE[8:DATA_START])
    damage(data, header)
    refusal(path, with_header(header))


@fuzz
def test_a_damaged_description(path, data):
    header = json.loads(FILE[8:DATA_START])
    description = json.loads(header["__metadata__"]["tilemul"])
    damage(data, description)
    header["__metadata__"]["tilemul"] = json.dumps(description)
    refusal(path, with_header(header))


@pytest.mark.parametrize("description", ["[" * 100_000, '{"version": ' + "9" * 5000 + "}"], ids=len)
def test_an_absurd_description(path, description):
    header = json.loads(FILE[8:DATA_START])
    header["__metadata__"]["tilemul"] = description
    assert "is damaged" in refusal(path, with_header(header))


@pytest.mark.parametrize("shape", [[2**62, 4], [2**63 + 1, 2], [2**32, 2**32, 2]], ids=str)
def test_a_shape_whose_product_overflows(path, shape):
    header = json.loads(FILE[8:DATA_START])
    header["bias"]["shape"] = shape
    assert refusal(path, with_header(header))
