"""Checks the sm100 kernels against tools that share none of tilemul's code. It needs no GPU.

Each kernel's machine code must have the intended instructions, and must not spill. SentryWard must then prove
its PTX, at the launch that tilemul makes, free of races and deadlocks and equal to a PyTorch function.
"""

import argparse
import json
import math
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import sentryward

Json = dict[str, Any]


class Design(NamedTuple):
    """What is expected of a launch of tests/simulator/record_launches.cpp."""

    instructions: str  # Regular expressions.
    reference: str = "a @ b"  # Of float32 copies. Without one, only races and deadlocks are ruled out.


def scaled_block(index: int) -> str:
    """The product over one block of 128 along K. The scales of b are 16 columns wide."""
    k = f"{128 * index}:{128 * (index + 1)}"
    scales = f"a_scale[:, {index}, None, None] * b_scale[{index}, None, :, None]"
    return f"((a[:, {k}] @ b[{k}]).reshape(128, 3, 16) * ({scales})).reshape(128, 48)"


DESIGNS = {
    "bfloat16": Design("UTCHMMA"),
    "wide": Design("UTCHMMA LDTM.16dp256bit.x4"),
    "float16_transposed": Design("UTCHMMA"),
    "swapped": Design("UTCHMMA"),
    "tf32": Design("UTCHMMA", ""),
    "int8": Design("UTCIMMA", ""),
    "residual": Design("UTCHMMA", "a @ b + c"),
    "pair": Design("UTCHMMA.2CTA UTMALDG.4D.2CTA UTCBAR.2CTA.MULTICAST"),
    "fp8_rows": Design("UTCQMMA", "(a @ b) * a_scale * b_scale"),
    "fp8_blocks": Design("UTCQMMA", f"{scaled_block(0)} + {scaled_block(1)}"),
    "mxfp8": Design("UTCQMMA UTCCP", ""),
    "mxfp4": Design("UTCOMMA UTCCP", ""),
    "nvfp4": Design("UTCOMMA.(4X|BLOCK16) UTCCP", ""),
    "ragged_m": Design("UTCHMMA", ""),
    "gathered": Design("UTCHMMA LDGSTS", ""),
    "ragged_k": Design("UTCHMMA", ""),
}
EVERY_KERNEL = "UTMALDG UTMASTG UTCBAR LDTM"
ELEMENTS = {
    "bfloat16": ("bf16", 2),
    "float16": ("f16", 2),
    "float32": ("f32", 4),
    "int8": ("s8", 1),
    "uint8": ("u8", 1),
    "int32": ("s32", 4),
    "float8_e4m3fn": ("e4m3", 1),
}


def faults_in_machine_code(folder: Path, name: str) -> list[str]:
    files = metadata.files("nvidia-cuda-nvdisasm") or []
    nvdisasm = next(file.locate() for file in files if file.name == "nvdisasm")
    cubins = sorted(folder.glob(f"{name}.*.cubin"))
    faults = [] if cubins else ["there is no machine code"]
    for cubin in cubins:
        code = subprocess.run([str(nvdisasm), cubin], capture_output=True, text=True, check=True).stdout
        wanted = f"{EVERY_KERNEL} {DESIGNS[name].instructions}".split()
        faults += [f"{cubin.name} lacks {each}" for each in wanted if not re.search(each, code)]
        if re.search(r"\b[HIQ]MMA\b", code):
            faults.append(f"{cubin.name} has an mma.sync")
        if " 0 bytes spill stores, 0 bytes spill loads" not in cubin.with_suffix(".log").read_text():
            faults.append(f"{cubin.name} spills")
    return faults


def input_of(launch: Json) -> Json:
    """The kernel has one parameter, and each field is a tensor map, a pointer or two words."""
    roles = {array["address"]: role for role, array in launch["arrays"].items()}
    declarations, arguments, maps, tables = [], [], [], []
    for field in launch["fields"]:
        place = {"parameter": 0, "offset": field["offset"]}
        if "number" in field:
            for half in (0, 1):
                word = field["number"] >> 32 * half & 0xFFFFFFFF
                arguments.append(place | {"offset": field["offset"] + 4 * half, "type": "u32", "value": word})
            continue
        role = roles.get(field["address"], f"buffer{field['address']}")
        if "box" in field:
            element, size = ELEMENTS[launch["arrays"][role]["dtype"]]
            element = "tf32" if element == "f32" and role in "ab" else element
            declarations.append(place | {"type": "tensor_map", "object": role})
            maps.append(
                place
                | {"object": role, "element_type": element, "rank": 4, "base_byte_offset": 0}
                | {"global_shape": field["extents"], "coordinate_strides_bytes": [size, *field["strides"]]}
                | {"box_shape": field["box"], "element_strides": [1] * 4, "interleave": "none"}
                | {"swizzle": f"{field['swizzle']}B" if field["swizzle"] else "none", "oob_fill": "zero"}
            )
        elif field["table"]:
            tables.append(place | {"element_type": "u32", "shapes": [field["table"]]})
        else:
            declarations.append(place | {"type": "pointer", "space": "global", "object": role})
    shape = {"grid_dim": launch["blocks"], "block_dim": launch["threads"], "cluster_dim": launch["cluster"]}
    return {
        "schema": "spverify.kernel-input/v1",
        "launch": {key: [extent, 1, 1] for key, extent in shape.items()}
        | {"dynamic_shared_bytes": launch["shared_bytes"]},
        "declarations": declarations,
        "arguments": arguments,
        "tma_descriptors": maps,
        "shape_arrays": tables,
    }


def binding_of(arrays: Json) -> Json:
    """The reference, on the left, sees each array row-major. The kernel sees it as it is stored."""

    def allocation(role: str) -> str:
        return f"6:global{len(role)}:{role}"

    def strides(role: str, as_stored: bool) -> list[int]:
        array, size = arrays[role], ELEMENTS[arrays[role]["dtype"]][1]
        dense = [math.prod(array["shape"][axis + 1 :]) for axis in range(len(array["shape"]))]
        return [size * stride for stride in (array["strides"] if as_stored else dense)]

    def form(role: str) -> Json:
        return {"element_bytes": ELEMENTS[arrays[role]["dtype"]][1], "shape": arrays[role]["shape"]}

    inputs = [role for role in arrays if role != "out"]

    def side(as_stored: bool) -> Json:
        layouts = {
            allocation(role): form(role)
            | {"source_offset": 0, "source_strides_bytes": strides(role, as_stored)}
            | {"target_offset": 0, "target_strides_bytes": strides(role, False)}
            for role in inputs
        }
        return {
            "allocations": {allocation(role): role for role in inputs},
            "parameters": {},
            "layouts": layouts,
        }

    out = {"kind": "dense_tensor"} | form("out")
    for name, as_stored in (("left", False), ("right", True)):
        out |= {f"{name}_allocation": allocation("out"), f"{name}_offset": 0}
        out[f"{name}_strides_bytes"] = strides("out", as_stored)
    arguments = [
        {
            "name": role,
            "dtype": arrays[role]["dtype"],
            "allocation": allocation(role),
        }
        for role in inputs
    ]
    return {
        "schema": "spverify.equivalence-mapping.v1",
        "left_inputs": side(False),
        "right_inputs": side(True),
        "outputs": out,
        "output_value_semantics": "ideal_real",
        "reference": {"arguments": arguments},
    }


def reference_of(arrays: Json, expression: str) -> str:
    inputs = [role for role in arrays if role != "out"]
    lines = [f"{role} = {role}.float()" for role in inputs]
    lines.append(f"return ({expression}).to(torch.{arrays['out']['dtype']})")
    return f"import torch\ndef reference({', '.join(inputs)}):\n" + "".join(f"    {line}\n" for line in lines)


def with_unused_halves_defined(ptx: str) -> str:
    """NVRTC packs a word beside a register that it never sets, and SentryWard then knows neither."""

    def is_unset(name: str) -> bool:
        return len(re.findall(rf"{name}\b", ptx)) == len(re.findall(rf", \{{{name}, %r\d+\}};", ptx))

    return re.sub(r", \{(%r\d+)(, %r\d+\};)", lambda it: f", {{0{it[2]}" if is_unset(it[1]) else it[0], ptx)


def verdict_of(folder: Path, name: str, seconds: int) -> str:
    launch = json.loads((folder / f"{name}.json").read_text())

    def write(extension: str, text: str) -> Path:
        path = folder / f"{name}.{extension}"
        path.write_text(text)
        return path

    files = {"input": write("input.json", json.dumps(input_of(launch)))}
    if expression := DESIGNS[name].reference:
        files["reference"] = write("reference.py", reference_of(launch["arrays"], expression))
        files["reference_binding"] = write("binding.json", json.dumps(binding_of(launch["arrays"])))
    ptx = write("input.ptx", with_unused_halves_defined((folder / f"{name}.ptx").read_text()))
    result = sentryward.verify(ptx, timeout_seconds=seconds, **files)
    write("result.json", json.dumps(result, indent=1))
    return str(result["result"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recorder", help="the program tilemul_record_launches")
    parser.add_argument("folder", type=Path, help="for the kernels, and SentryWard's inputs and results")
    parser.add_argument("designs", nargs="*", help="by default all of them")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=int, default=1800, help="for each proof")
    options = parser.parse_args()
    if unknown := set(options.designs) - set(DESIGNS):
        parser.error(f"there is no design {unknown.pop()}; choose from {', '.join(DESIGNS)}")
    options.folder.mkdir(parents=True, exist_ok=True)

    def check(name: str) -> bool:
        subprocess.run([options.recorder, options.folder, name], check=True)
        faults = faults_in_machine_code(options.folder, name)
        verdict = verdict_of(options.folder, name, options.seconds)
        if verdict != (expected := "verified" if DESIGNS[name].reference else "race_free"):
            faults.append(f"it should be {expected}: see {options.folder / name}.result.json")
        print(f"{name:20}{verdict}", *faults, sep="\n    ", flush=True)
        return not faults

    with ThreadPoolExecutor(options.jobs) as pool:
        sys.exit(0 if all(list(pool.map(check, options.designs or DESIGNS))) else 1)


if __name__ == "__main__":
    main()
