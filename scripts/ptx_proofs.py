"""Has SentryWard judge a family's PTX, at the launches that tests/simulator/record_launches.cpp writes down.

It must prove each kernel free of races and deadlocks and, where it can follow the arithmetic, equal to a
PyTorch function. It must also reject the faults that are planted in that PTX.
"""

import argparse
import json
import math
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import sentryward

Json = dict[str, Any]


class Edit(NamedTuple):
    """A replacement in the PTX, and the verdict that it must bring."""

    name: str
    pattern: str
    replacement: str
    verdict: str


class Design(NamedTuple):
    """What is expected of one launch."""

    instructions: str  # Regular expressions, for the machine code.
    reference: str = "a @ b"  # Of float32 copies. Without one, only races and deadlocks are ruled out.
    edits: tuple[Edit, ...] = ()
    verdict: str = ""  # Of the PTX without any of them, if that is no pass.


ELEMENTS = {
    "bfloat16": ("bf16", 2),
    "float16": ("f16", 2),
    "float32": ("f32", 4),
    "int8": ("s8", 1),
    "uint8": ("u8", 1),
    "int32": ("s32", 4),
    "float8_e4m3fn": ("e4m3", 1),
}


def disassemble(cubin: Path) -> str:
    files = metadata.files("nvidia-cuda-nvdisasm") or []
    nvdisasm = next(str(file.locate()) for file in files if file.name == "nvdisasm")
    return subprocess.run([nvdisasm, "-c", cubin], capture_output=True, text=True, check=True).stdout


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


def with_aligned_stores(ptx: str) -> str:
    """The sm80 kernel tests the low bits of a result's address, and SentryWard's pointers have no bits.

    Those bits are 0 in every launch here that stores vectors.
    """
    test = r"and\.b64\s+(%rd\d+), %rd\d+, (?:7|15);(?=\s+setp\.(?:eq|ne)\.[sb]64\s+%p\d+, \1, 0;)"
    return re.sub(test, r"mov.b64 \1, 0;", ptx)


def verdict_of(stem: Path, launch: Json, ptx: str, expression: str, seconds: int) -> str:
    def write(extension: str, text: str) -> Path:
        path = Path(f"{stem}.{extension}")
        path.write_text(text)
        return path

    files = {"input": write("input.json", json.dumps(input_of(launch)))}
    if expression:
        files["reference"] = write("reference.py", reference_of(launch["arrays"], expression))
        files["reference_binding"] = write("binding.json", json.dumps(binding_of(launch["arrays"])))
    result = sentryward.verify(write("input.ptx", ptx), timeout_seconds=seconds, **files)
    write("result.json", json.dumps(result, indent=1))
    return str(result["result"])


def faults_in_machine_code(folder: Path, name: str, wanted: str, unwanted: str) -> list[str]:
    cubins = sorted(folder.glob(f"{name}.*.cubin"))
    faults = [] if cubins else ["there is no machine code"]
    for cubin in cubins:
        code = disassemble(cubin)
        faults += [f"{cubin.name} lacks {each}" for each in wanted.split() if not re.search(each, code)]
        if found := re.search(unwanted, code):
            faults.append(f"{cubin.name} has {found[0]}")
        if " 0 bytes spill stores, 0 bytes spill loads" not in cubin.with_suffix(".log").read_text():
            faults.append(f"{cubin.name} spills")
    return faults


def check_designs(family: str, designs: dict[str, Design], wanted: str, unwanted: str) -> bool:
    """Reads the command line. Every kernel's machine code must have `wanted`, and must lack `unwanted`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recorder", help="the program tilemul_record_launches")
    parser.add_argument("folder", type=Path, help="for the kernels, and SentryWard's inputs and results")
    parser.add_argument("designs", nargs="*", help="by default all of them")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=int, default=1800, help="for each proof")
    options = parser.parse_args()
    if unknown := set(options.designs) - set(designs):
        parser.error(f"there is no design {unknown.pop()}; choose from {', '.join(designs)}")
    folder = options.folder
    folder.mkdir(parents=True, exist_ok=True)

    def check(name: str) -> bool:
        design = designs[name]
        subprocess.run([options.recorder, family, folder, name], check=True)
        launch = json.loads((folder / f"{name}.json").read_text())
        ptx = with_aligned_stores(with_unused_halves_defined((folder / f"{name}.ptx").read_text()))
        complaints = faults_in_machine_code(folder, name, f"{wanted} {design.instructions}", unwanted)
        trials = [(name, ptx, design.verdict or ("verified" if design.reference else "race_free"))]
        trials += [
            (f"{name}-{edit.name}", re.sub(edit.pattern, edit.replacement, ptx), edit.verdict)
            for edit in design.edits
        ]
        complaints += [f"{title} changes nothing" for title, text, _ in trials[1:] if text == ptx]
        lines = []
        for title, text, expected in trials:
            verdict = verdict_of(folder / title, launch, text, design.reference, options.seconds)
            lines.append(f"{title:32}{verdict}")
            if verdict != expected:
                complaints.append(f"{title} should be {expected}: see {folder / title}.result.json")
        print("\n".join(lines), *complaints, sep="\n    ", flush=True)
        return not complaints

    with ThreadPoolExecutor(options.jobs) as pool:
        return all(list(pool.map(check, options.designs or designs)))
