"""Compiles train steps and inference for H100s, without a GPU, and prints static counts.

They are no timings. It needs `jax[cuda13]`, whose compiler runs on any Linux machine.
"""

import collections
import os
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import jax
import numpy as np
import typer
from jax.experimental import topologies
from jax.sharding import SingleDeviceSharding

import pdjax
from pdjax.training import recipes, step

# From NVIDIA's specification of the H100 SXM.
_H100_PROPERTIES = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3_350_000_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
# Autotuning needs a device.
_COMPILER_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?(%\S+) = (.+?) ([a-z][a-z-]*)\((.*?)\)(?:,|$)(.*)", re.M)
_ARRAY_TYPE = re.compile(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_NAME = re.compile(r"%[\w.-]+")
# The last result of a library call is scratch memory, which is reserved and not moved.
_WORKSPACE = re.compile(r", [su]8\[\d+\]\{0\}\)$")
_FREE_OPCODES = frozenset(("parameter", "constant", "tuple", "get-tuple-element", "bitcast"))
_COLLECTIVE = re.compile(r" (?:all-reduce|all-gather|reduce-scatter|all-to-all)(?:-start)?\(")
_INFERENCE_SHAPE = (512, 512, 3)


def describe_devices(count: int) -> Sequence[Any]:
    """Returns `count` H100s of one host, for which programs can be compiled but not run."""
    properties = " ".join(f"{name}: {value}" for name, value in _H100_PROPERTIES.items())
    config = (
        f"gpu_device_info {{ cuda_compute_capability {{ major: 9 }} {properties} }} "
        'platform_name: "CUDA" dnn_version_info { major: 9 minor: 12 } '
        'runtime_version { major: 13 } device_description_str: "NVIDIA H100 80GB HBM3"'
    )
    jax.devices("cpu")  # The first query loads the CUDA plug-in.
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=config, topology=f"1x1x{count}"
    )
    return topology.devices


def lower_train_step(name: str, device_count: int) -> Any:
    """Lowers one step of a recipe, with its settings for accelerators."""
    recipe = recipes.get_accelerator_recipe(name, device_count)
    train_step: Any = step.build_train_step(recipe, describe_devices(device_count))
    return train_step.lower(*step.describe_step_inputs(recipe, device_count))


def lower_inference(function: Callable[..., Any], model_name: str) -> Any:
    """Lowers `function(model, image)` for one device."""
    sharding = SingleDeviceSharding(describe_devices(1)[0])
    arguments = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        (pdjax.load(model_name), np.zeros(_INFERENCE_SHAPE, np.float32)),
    )
    return jax.jit(function).lower(*arguments)


def count_bytes(types: str) -> int:
    """Returns the total size of the arrays in an HLO type, such as `(f32[8,3], pred[2])`."""
    return sum(
        int(bits or 8) // 8 * int(np.prod([int(size) for size in shape.split(",") if size]))
        for bits, shape in _ARRAY_TYPE.findall(types)
    )


def count_moved_bytes(hlo: str, header: str = "ENTRY") -> collections.Counter[str]:
    """Sums the operands and results of each operation in the computation that starts with `header`.

    A conditional counts as its largest branch, and a loop as one operation.
    """
    start = hlo.index(f"\n{header} ")
    instructions = _INSTRUCTION.findall(hlo[start : hlo.index("\n}", start)])
    sizes = {name: count_bytes(_WORKSPACE.sub("", types)) for name, types, *_ in instructions}
    totals: collections.Counter[str] = collections.Counter()
    for name, _, opcode, operands, attributes in instructions:
        if opcode == "conditional":
            counts = (count_moved_bytes(hlo, branch) for branch in re.findall(_NAME, attributes))
            totals += max(counts, key=collections.Counter.total)
        elif opcode not in _FREE_OPCODES:
            source = re.search(r'op_name="([^"]*)"', attributes)
            read = sum(sizes.get(operand, 0) for operand in re.findall(_NAME, operands))
            totals[f"{source[1] if source else opcode} {name}"] = sizes[name] + read
    return totals


def print_counts(title: str, lowered: Any, top_count: int) -> None:
    """Compiles a program and prints its row, and then its `top_count` largest operations."""
    compiled = lowered.compile(_COMPILER_OPTIONS)
    hlo = compiled.as_text()
    moved = count_moved_bytes(hlo)
    cells = (
        title,
        f"{len(moved):,}",
        hlo.count(" while("),
        len(_COLLECTIVE.findall(hlo)),
        f"{moved.total() / 1e9:.1f}",
        f"{compiled.memory_analysis().temp_size_in_bytes / 2**30:.2f}",
    )
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    for name, size in moved.most_common(top_count):
        print(f"{size / 1e9:.3f} GB {name}")


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help="Recipes, or inference; by default all.")
    ] = None,
    devices: Annotated[list[int], typer.Option(help="Each number of H100s.")] = [1, 8],  # noqa: B006
    top: Annotated[int, typer.Option(help="List the operations that move the most bytes.")] = 0,
) -> None:
    """Prints the counts of one device. Operations and bytes exclude the bodies of loops."""
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")
    print("| program | operations | loops | collectives | GB moved | temporary GiB |")
    print("|---" * 6 + "|")
    for name in names or [*recipes.RECIPES, "inference"]:
        if name == "inference":
            print_counts("`pd_refine`, `basis`", lower_inference(pdjax.pd_refine, "basis"), top)
            print_counts("`photo`", lower_inference(lambda model, x: model(x), "photo"), top)
            continue
        for count in devices:
            print_counts(f"a step of `{name}` on {count}", lower_train_step(name, count), top)


if __name__ == "__main__":
    typer.run(main)
