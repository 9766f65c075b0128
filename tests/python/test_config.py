"""tm.config presents the library's table of settings, which has its own tests in C++."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm
from support import run_python


@pytest.mark.parametrize(
    ("name", "given", "read"),
    [
        ("log", True, True),
        ("max_sms", 100, 100),
        ("max_sms", np.int64(7), 7),
        ("deny", "a*, b*", ("a*", "b*")),
        ("deny", "a*;b[0-9]", ("a*", "b[0-9]")),
        ("deny", ["a*"], ("a*",)),
        ("deny", [], ()),
        ("cache_dir", Path("/some/folder"), "/some/folder"),
        ("cache_dir", "~/kernels\r", f"{Path.home()}/kernels"),
        ("reduction", (False, False), "batch_invariant"),
        ("reduction", True, "reduced_precision"),
        ("reduction_float16", None, None),
    ],
)
def test_values_read_back(name, given, read):
    setattr(tm.config, name, given)
    assert getattr(tm.config, name) == read


def test_back_ends_inherit_live_until_they_override():
    tm.config.deny = "shared"
    assert tm.config.cuda.deny == ("shared",)
    tm.config.cuda.deny = "own"
    assert (tm.config.deny, tm.config.cpu.deny, tm.config.cuda.deny) == (("shared",), ("shared",), ("own",))
    assert "cuda.deny = ('own',)" in repr(tm.config)
    del tm.config.cuda.deny
    assert tm.config.cuda.deny == ("shared",)


def test_patch_nests_and_ends_on_an_error():
    with tm.config.patch({"cuda.max_sms": 8}, tf32=True):
        with pytest.raises(ZeroDivisionError), tm.config.cuda.patch(max_sms=4):
            tm.config.cuda.max_sms // (tm.config.cuda.max_sms - 4)
        assert (tm.config.cuda.max_sms, tm.config.max_sms, tm.config.tf32) == (8, 0, True)
    assert (tm.config.cuda.max_sms, tm.config.tf32) == (0, False)


def test_patch_is_local_to_the_thread():
    with tm.config.patch(max_sms=8), ThreadPoolExecutor(1) as other:
        assert other.submit(lambda: tm.config.max_sms).result() == 0


def test_a_change_reaches_a_cached_plan():
    a = np.ones((4, 4))
    tm.matmul(a, a)
    tm.config.cpu.deny = "cpu_*"
    with pytest.raises(NotImplementedError, match="deny"):
        tm.matmul(a, a)


def test_a_wrong_name_offers_the_nearest():
    with pytest.raises(AttributeError, match="max_sms"):
        tm.config.max_sm = 1
    with pytest.raises(AttributeError, match=r"cpu\.isa"):
        _ = tm.config.cuda.isa
    with pytest.raises(ValueError, match="deny"), tm.config.patch(denny="*"):
        pass
    assert "isa" in dir(tm.config.cpu)
    assert "isa" not in dir(tm.config)


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("reduction", "batch_invarient", ValueError, "batch_invariant"),
        ("reduction", (True, False), ValueError, "allow_splitk"),
        ("max_sms", -1, ValueError, "max_sms cannot be -1"),
        ("max_sms", 1.5, TypeError, "max_sms cannot be 1.5"),
        ("max_sms", 2**70, TypeError, "max_sms cannot be"),
        ("deny", "'a*'", ValueError, "patterns of letters"),
        ("deny", "a*,\N{NO-BREAK SPACE}b*", ValueError, "patterns of letters"),
        ("deny", [1], TypeError, r"deny cannot be \[1\]"),
    ],
)
def test_a_wrong_value_changes_nothing(name, value, error, message):
    before = getattr(tm.config, name)
    with pytest.raises(error, match=message):
        setattr(tm.config, name, value)
    assert getattr(tm.config, name) == before


def test_environment():
    code = "import tilemul as tm; print(tm.config.cpu.deny, tm.config.cuda.deny)"
    assert run_python(code, TILEMUL_DENY="a", TILEMUL_CUDA_DENY="b,c") == "('a',) ('b', 'c')"
