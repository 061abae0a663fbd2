"""Compiles the full-size kernels for a kind of GPU that need not be there.

    python -m tests.acoustic.cards [--record] 75 90

prints a line of JSON for each distinct launch, with the shared memory that it needs and the bytes
of registers that each thread spills. Shared memory is known after a tenth of a compilation. Spills
need machine code, which takes minutes for all cards, so spills.json keeps them by the hash of each
launch's source, options and compiler. Only launches that it lacks are compiled. After a change to a
kernel, --record writes it anew.
"""

import hashlib
import json
import re
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton._C.libtriton import ir, nvidia, passes
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptx_version_from_options
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from cosyvoice_vllm.acoustic.blocks import Blocks
from cosyvoice_vllm.acoustic.kernels import ops_for, tiles
from cosyvoice_vllm.acoustic.layers import Linear, Norm
from cosyvoice_vllm.acoustic.ops import RelativePositions
from cosyvoice_vllm.checkpoint.config import SamplingConfig
from cosyvoice_vllm.lm.paged import kernels as lm_kernels
from cosyvoice_vllm.lm.paged.ops import Batch, Projection

# The most that one block of threads may have, by compute capability, from CUDA's programming guide.
SHARED_BYTES = {
    75: 65_536,
    80: 166_912,
    86: 101_376,
    89: 101_376,
    90: 232_448,
    100: 232_448,
    120: 101_376,
}
GPU = torch.device("cuda")
SPILLS = Path(__file__).with_name("spills.json")


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def layer(outputs, inputs, dtype, taps=1):
    return Linear(empty(outputs, taps * inputs, dtype=dtype), empty(outputs, dtype=dtype), taps)


def blocks(count):
    return Blocks(empty(count, 75, dtype=torch.int32), 25)


def launch_flow(ops, dtype):
    """Each operation of CosyVoice2's flow, once for every tile."""
    for count in tiles.LINEAR:
        x = empty(100 * count, 256, dtype=dtype)
        ops.linear(empty(len(x), 1024, dtype=dtype), layer(256, 1024, dtype), x)
    for count in tiles.NORM_LINEAR:
        x = empty(100 * count, 256, dtype=dtype)
        ops.norm_linear(x, layer(1024, 256, dtype), "gelu")
    for count in tiles.ATTENTION:
        pages = empty(9, 2, 8, 2, 50, 64, dtype=dtype)
        ops.attention(empty(100 * count, 1536, dtype=dtype), pages, blocks(count))
    ops.norm_linear(empty(50, 512, dtype=dtype), layer(2048, 512, dtype), "silu")
    relative = RelativePositions(empty(8, 7101, 64, dtype=dtype), empty(8, 64, dtype=dtype))
    pages = empty(9, 1, 8, 2, 50, 64, dtype=dtype)
    ops.attention(empty(50, 1536, dtype=dtype), pages, blocks(1), relative)
    x, row = empty(100, 256, dtype=dtype), empty(256, dtype=dtype)
    ops.norm_mish(x, Norm(row, row), row)
    ops.causal_taps(x, empty(9, 2, 2, 256, dtype=dtype), blocks(1))


def launch_transformer(ops, dtype):
    """What CosyVoice3's flow adds. Its attention differs only in the number of heads."""
    for thousands in tiles.DENSE:
        x = empty(thousands * 1000 // 3072, 1024, dtype=dtype)
        ops.rotated_linear(x, layer(3072, 1024, dtype), empty(len(x), 32, 2))
    for thousands in tiles.DENSE:
        x = empty(thousands * 1000 // 1024, 2048, dtype=dtype)
        ops.add_gated(empty(len(x), 1024), x, layer(1024, 2048, dtype), empty(1024))
    ops.gelu_linear(empty(6400, 1024, dtype=dtype), layer(2048, 1024, dtype))
    ops.modulate(empty(100, 1024), Norm(empty(1024), empty(1024)), dtype)
    tails = empty(9, 2, 30, 1024, dtype=dtype)
    ops.grouped_mish(empty(100, 1024, dtype=dtype), layer(1024, 64, dtype, 31), tails, blocks(1))


def launch_vocoder(ops, dtype):
    for thousands in tiles.CONV:
        x = empty(thousands * 1000 // 256, 256, dtype=dtype)
        ops.conv(x, layer(256, 256, dtype, 11), empty(len(x), dtype=torch.bool), x, empty(256))
    ops.snake(x, empty(256))


def launch_lm(ops, dtype):
    cache = empty(9, 32, 2, 2, 64, dtype=dtype)
    for count in lm_kernels.PROJECTION_TILES:
        tables = (empty(count, width, dtype=torch.int64) for width in (3, 22, 128))
        batch = Batch(*tables, empty(count, 8, dtype=torch.float64))
        x, qkv = empty(count, 896, dtype=dtype), layer(1152, 896, dtype)
        rotations, queries = empty(count, 32, 2), empty(*x.shape, dtype=dtype)
        ops.queries(x, Projection(qkv.weight, qkv.bias, 1e-6), rotations, cache, batch, queries)
        attended = ops.attend(queries, cache, batch)
        ops.add_product(x, attended, Projection(layer(896, 896, dtype).weight))
        widened = ops.gate(x, Projection(layer(9728, 896, dtype).weight, eps=1e-6))
        ops.add_product(x, widened, Projection(layer(896, 4864, dtype).weight))
    ops.draw(empty(count, 6761), batch, SamplingConfig(0.8, 25, 10, 1, 6561, 6562))


def launches(capability):
    """The source and the options of each distinct kernel, in half precision and in float32."""
    backend, found = make_backend(GPUTarget("cuda", capability, 32)), {}

    def record(kernel, *arguments, grid, warmup, **keywords):
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        bound, kinds, others = bind(*arguments, **keywords)
        options, *parts = kernel._pack_args(backend, keywords, bound, kinds, others)
        source = ASTSource(kernel, *parts)
        found[source.hash(), options.hash()] = source, options

    card = SimpleNamespace(
        major=capability // 10, shared_memory_per_block_optin=SHARED_BYTES[capability]
    )
    with (
        mock.patch.object(JITFunction, "run", record),
        mock.patch("torch.cuda.get_device_properties", return_value=card),
    ):
        for dtype in (torch.float16, torch.float32):
            for launch in (launch_flow, launch_transformer, launch_vocoder):
                launch(ops_for(GPU), dtype)
        for dtype in (torch.bfloat16 if capability >= 80 else torch.float16, torch.float32):
            launch_lm(lm_kernels.TritonOps(GPU), dtype)
    return backend, found.values()


def shared_bytes(backend, source, options):
    """`triton.compile`, as far as the pass that lays out shared memory."""
    context, capability = ir.context(), backend.target.arch
    ir.load_dialects(context)
    backend.load_dialects(context)
    helpers = backend.get_codegen_implementation(options), backend.get_module_map()
    module = source.make_ir(backend.target, options, *helpers, context)
    for stage in (backend.make_ttir, backend.make_ttgir):
        module = stage(module, {}, options, capability)
    manager = ir.pass_manager(context)
    passes.ttgpuir.add_combine_tensor_select_and_if(manager)
    passes.ttgpuir.add_allocate_warp_groups(manager)
    passes.convert.add_scf_to_cf(manager)
    version = get_ptx_version_from_options(options, capability)
    nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(manager, capability, version)
    manager.run(module, "shared memory")
    return module.get_int_attr("ttg.shared")


def spilled_bytes(backend, source, options):
    """Compile to machine code, and read the size of a thread's stack, where spills go."""
    kernel = triton.compile(source, backend.target, vars(options))
    with NamedTemporaryFile(buffering=0) as file:
        file.write(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        return int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])


def main(capabilities, is_recording):
    record = json.loads(SPILLS.read_text())
    for capability in capabilities:
        backend, found = launches(capability)
        known = record.get(str(capability), {})
        spills = {}
        for source, options in found:
            chosen = options.num_warps, options.num_stages, options.launch_pdl
            recipe = f"{triton.__version__} {source.hash()} {chosen}"
            key = f"{source.name} {hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
            spills[key] = known[key] if key in known else spilled_bytes(backend, source, options)
            line = {
                "card": capability,
                "kernel": source.name,
                "bytes": shared_bytes(backend, source, options),
                "spilled": spills[key],
                **{source.fn.arg_names[at]: v for (at,), v in source.constants.items() if v},
            }
            print(json.dumps(line), flush=True)
        if is_recording:
            record[str(capability)] = spills
            SPILLS.write_text(json.dumps(record, indent=0) + "\n")


if __name__ == "__main__":
    main([int(word) for word in sys.argv if word.isdigit()], "--record" in sys.argv)
