"""The commands tune, precompile, explain and cache."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import tilemul as tm
from support import capture, integers, run_python
from tilemul._recipes import FORMATS
from tilemul.cli import app
from tilemul.cli.layers import Variant
from tilemul.cli.shapes import Shape


def command(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False, env={"COLUMNS": "400"})
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"dense"}))
def test_a_format_stands_for_what_the_conversions_make(name, torch):
    """In PyTorch, since the other frameworks cannot allocate the scales' padding."""
    x, w = (torch.from_numpy(integers(rows, 328)).half() for rows in (5, 136))
    of_x, of_w = FORMATS[name]
    real = tm.explain(of_x.convert(x), of_w.convert(w).mT)
    text, _ = Variant(name, "fp16", "nt", None, False, "cpu").layer(Shape(5, 136, 328)).explain(None)
    assert text == repr(real)


def test_tune_writes_a_table_that_calls_then_follow(tmp_path):
    table = tmp_path / "cpu.tuning"
    shapes = "--shape 17x64x96 --shape 30x64x96 --shape 12x32x64x3"
    output = command(f"tune --device cpu --dtype f32 {shapes} --table {table}")
    assert "Tuned 2" in output
    assert "30x64x96" in output
    header, entry, _ = table.read_text().splitlines()

    x, w = (integers(rows, 96).astype(np.float32) for rows in (20, 64))
    slowest = tm.explain(x, w.T).candidates[-1].name
    fields = entry.split(" | ")
    table.write_text("\n".join([header, " | ".join([*fields[:2], slowest, *fields[3:]])]))
    tm.config.tuning_table = str(table)
    assert tm.explain(x, w.T).kernel == slowest
    assert tm.explain(x[:16], w.T).problem.endswith("deterministic")
    np.testing.assert_array_equal(tm.linear(x, w), x @ w.T)


def test_every_entry_of_a_table_from_release_0_1_0_is_followed(tmp_path):
    """That release tuned two shapes in each of its formats. Here the entries get this processor's name."""
    formats = "dense fp8-tensor fp8-row fp8-block mxfp8 int8-row int4-weights int4-asymmetric int8-weights"
    formats += " fp8-weights mxfp4-weights nvfp4-weights sparse sparse-fp8"
    table = tmp_path / "cpu.tuning"
    tm.config.cpu.isa = "portable"
    command(f"tune --device cpu --shape 1x8x8 --table {table}")
    device = table.read_text().splitlines()[1].partition(" | ")[0]
    released = (Path(__file__).parent / "data" / "version1.tuning").read_text()
    here = released.replace("AMD EPYC; isa=portable", device).replace(
        "| default |", "| cpu_portable_packed |"
    )
    table.write_text(here)
    tm.config.tuning_table = str(table)
    shapes = "--shape 5x136x320 --shape 40x32x128x3"
    output = "".join(command(f"explain --device cpu --format {name} {shapes}") for name in formats.split())
    assert output.count("tuned") == 28
    assert re.findall(r"would run: (\w+)", output) == re.findall(r"\| (cpu_\w+) \|", here)


def test_autotune_leaves_an_accumulating_call_its_one_result(tmp_path):
    x, w, total = (integers(64, 64, seed=seed).astype(np.float32) for seed in range(3))
    expected = total + x @ w
    with tm.config.patch(autotune=True, tune_min_size=0, tuning_table=str(tmp_path / "table")):
        tm.matmul(x, w, c=total, out=total)
    np.testing.assert_array_equal(total, expected)
    assert "M<=64 N=64 K=64" in (tmp_path / "table").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune", "name some problems"),
        ("tune --shape 1x2", "not a shape"),
        ("tune --shape 1x2x3 --device gpu", "not cpu, cuda"),
        ("tune --shape 8x8x8 --device cpu --table /nowhere/table", "cannot be written"),
        ("explain --list /nowhere/list.csv", "/nowhere/list.csv: No such file"),
        ("explain --model some-team/some-model", "download its config.json"),
        (f"explain --model {os.devnull}", "is not JSON"),
        ("bench-model --eager --tokens 8", "for a training step"),
        ("bench-model --step decode --tokens 8", "for a training step"),
        ("explain --shape 1x2x3 --arch sm_12", "not a known GPU"),
        ("explain --shape 1x2x3 --arch h200 --device cpu", "not both"),
        ("explain --shape 1x2x3 --format int4-weights --dtype f64 --device cpu", "float64"),
        ("precompile --shape 1x2x3 --device cpu", "only NVIDIA"),
        ("cache --clear --keep-mib 1", "not both"),
    ],
)
def test_a_mistake_exits_with_2(line, message):
    assert message in command(line, status=2)


def test_explain_needs_no_gpu():
    output = command("explain --shape 16x4096x4096 --arch sm_90 --reduction batch_invariant")
    assert output.count("would run: sm90_") == output.count("batch_invariant\n") == 6
    tm.config.deny = "*"
    assert "would run: no kernel" in command("explain --shape 16x4096x4096 --arch h100", status=1)


@pytest.mark.parametrize("arch", ["thor", "orin", "b300", "gb10", "sm_101"])
def test_explain_takes_layouts_and_groups_on_any_board(arch):
    line = f"explain --shape 1x4096x4096 --shape 515x768x2048x8 --arch {arch} --layout "
    outputs = {command(line + layout) for layout in ("nt", "nn", "tn", "tt")}
    assert len(outputs) == 4
    assert all(output.count("would run: sm80_") == 2 and "nan" not in output for output in outputs)


def kernels_in(folder):
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def precompile_into(folder, line):
    tm.config.cache_dir = str(folder)
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    if result.exit_code and "nvrtc_path" in result.output:
        pytest.skip("needs NVRTC")
    assert result.exit_code == 0, result.output


def test_precompile_covers_the_conversions_and_other_architectures(tmp_path):
    precompile_into(tmp_path, "precompile --shape 16x256x256 --format sparse-fp8 --arch l4")
    images = [path.read_bytes() for path in tmp_path.iterdir()]
    for entry in (b"sm80_", b"tilemul_encode_blocks", b"tilemul_keep_cells", b"tilemul_find_overfull_group"):
        assert any(entry in image and b"sm_89" in image for image in images), entry


def test_a_precompiled_cache_serves_another_install_user_and_folder(tmp_path):
    line = "precompile --shape 16x256x256 --arch h200"
    precompile_into(tmp_path / "built", line)
    shipped = (tmp_path / "built").rename(tmp_path / "shipped")
    before = kernels_in(shipped)
    assert before

    shutil.copytree(Path(tm.__file__).parent, tmp_path / "install/tilemul", ignore_dangling_symlinks=True)
    shutil.copy(tm._native.__file__, tmp_path / "install/tilemul")
    elsewhere = {
        "PYTHONPATH": str(tmp_path / "install"),
        "HOME": str(tmp_path),
        "USER": "other",
        "HOSTNAME": "other",
    }
    environment = os.environ | elsewhere | {"TILEMUL_CACHE_DIR": str(shipped)}
    subprocess.run(
        [sys.executable, "-m", "tilemul", *line.split()], env=environment, cwd=tmp_path, check=True
    )
    assert kernels_in(shipped) == before

    tm.config.cache_dir = str(shipped)
    assert f"holds {len(before)} compiled" in command("cache --keep-mib 100")
    assert "holds 0 compiled" in command("cache --clear")
    assert not kernels_in(shipped)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "recipe"),
    [("dense", None), ("fp8-block", "fp8"), ("int4-asymmetric", "int4"), ("sparse", "2:4")],
)
def test_after_precompile_a_new_process_compiles_nothing(tmp_path, torch, name, recipe):
    arch = "--arch h200" if tm.devices()["cuda:0"] == "NVIDIA H200" and recipe else ""
    precompile_into(tmp_path, f"precompile --shape 1x512x1024 --shape 700x512x1024 --format {name} {arch}")
    before = kernels_in(tmp_path)
    code = f"""
        import torch, tilemul as tm
        torch.set_grad_enabled(False)
        layer = torch.nn.Linear(1024, 512, bias=False, dtype=torch.bfloat16, device="cuda")
        layer.weight.zero_()[:, ::2] = 1
        layer = tm.torch.convert(layer, {recipe!r}) if {recipe!r} else layer
        tm.torch.enable()
        for tokens in (1, 700):
            y = layer(torch.ones(1, tokens, 1024, dtype=torch.bfloat16, device="cuda"))
            assert ((y - 512).abs() <= 8).all()
        """
    run_python(code, TILEMUL_CACHE_DIR=str(tmp_path))
    assert kernels_in(tmp_path) == before


@pytest.mark.gpu
def test_tune_on_a_gpu_starts_a_table(tmp_path):
    tm.config.tuning_table, tm.config.tune_candidates = str(tmp_path / "new"), 3
    assert "Tuned 2" in command("tune --shape 16x512x1024 --shape 200x512x1024")
    assert (tmp_path / "new").read_text().count("N=512 K=1024") == 2


@pytest.mark.gpu
def test_autotune_waits_for_the_end_of_a_capture(tmp_path, torch):
    x = torch.ones(48, 512, dtype=torch.bfloat16, device="cuda")
    table = tmp_path / "table"
    with tm.config.patch(autotune=True, tune_min_size=0, tune_candidates=2, tuning_table=str(table)):
        graph, captured = capture(torch, lambda: tm.linear(x, x))
        assert not table.exists()
        graph.replay()
        assert torch.equal(tm.linear(x, x), captured)
    assert "M<=48 N=48 K=512" in table.read_text()
    assert (captured == 512).all()


def test_a_list_with_remarks_and_accents_is_explained_on_an_ascii_terminal(tmp_path):
    path = tmp_path / "shapes.csv"
    path.write_text("name,M,N,K,remarks\ntête,4,8,16,slow\n", encoding="utf-8")
    result = subprocess.run(
        [sys.executable, "-m", "tilemul", "explain", "--device", "cpu", "--list", str(path)],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.stderr == f"tilemul: warning: {path}, line 1: these columns are not read: remarks\n"
    assert result.stdout.splitlines()[0] == r"t\xeate 4x8x16"
    assert result.returncode == 0


def test_a_bad_setting_ends_every_command_with_its_message():
    printed = run_python(
        """
        from typer.testing import CliRunner
        from tilemul.cli import app
        for line in ("info", "verify", "cache", "bench-model", "tune --shape 1x2x3", "explain --shape 1x2x3"):
            result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
            print(result.exit_code, result.stderr, end="")
        """,
        TILEMUL_FOO="1",
    )
    message = "2 tilemul: the environment variable TILEMUL_FOO is not a setting; correct it, or unset it"
    assert printed.splitlines() == [message] * 6


@pytest.mark.parametrize(("line", "status"), [("verify", 2), ("bench", 1)])
def test_a_command_with_no_device_names_the_setting(line, status):
    tm.config.backends = "none"
    assert "the setting backends leaves out the CPU" in command(line, status)


def test_another_packages_warning_keeps_its_own_name():
    printed = run_python("""
        import warnings
        from tilemul.cli import main
        main()
        print(warnings.formatwarning("it is old", FutureWarning, "/elsewhere/other.py", 7))
    """)
    assert printed == "/elsewhere/other.py:7: FutureWarning: it is old"
