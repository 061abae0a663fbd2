"""Stores the LM's weights in 16 or 8 bits on a CPU, and multiplies float32 activations by them.

A decode step reads every weight once, so its time is that of the memory traffic. On x86 the
products are FBGEMM's, the one library in PyTorch whose AVX2 kernels read such weights directly.
Elsewhere they are PyTorch's own, which have NEON kernels. No row's result depends on the others.
"""

import warnings
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Multiplies float32 rows [rows, inputs] by a weight matrix, as `F.linear` does.
Product = Callable[[Tensor], Tensor]

_FEW_ROWS = 8  # up to which PyTorch's own kernels beat a float32 copy of the weights
_LEAST_SCALE = 1e-30  # for a row of zeros
_DIGIT = 63  # the largest 7-bit digit. With 8 bits, AVX2's 16-bit partial sums would saturate


def pack(weight: Tensor, dtype: torch.dtype, gain: Tensor | None = None) -> Product:
    """Store a float32 matrix [outputs, inputs] as float16 or int8.

    `gain` is that of an RMSNorm before it. It scales the inputs, so it adds no rounding error.
    """
    if has_fbgemm():
        product = _fbgemm_int8(weight) if dtype == torch.int8 else _fbgemm_float16(weight)
    else:
        product = _portable_int8(weight) if dtype == torch.int8 else _portable_float16(weight)
    if gain is None:
        return product
    own_gain = gain.clone()
    return lambda x: product(x * own_gain)


def has_fbgemm() -> bool:
    """Whether PyTorch's quantised operators run on FBGEMM, which needs at least AVX2."""
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return is_x86 and torch.backends.quantized.engine in ("x86", "fbgemm")


def _fbgemm_float16(weight: Tensor) -> Product:
    packed = torch.ops.quantized.linear_prepack_fp16(weight.clone())  # which clamps in place
    product = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda x: product(x, packed)


def _fbgemm_int8(weight: Tensor) -> Product:
    """Multiply in integers, with each input as two 7-bit digits.

    A trained LM's activations have outliers, beside which one digit would lose the other values.
    The second digit is a further row of the same product, and so costs no memory traffic.
    """
    scales = _int8_scales(weight)
    zeros = torch.zeros(len(scales), dtype=torch.int64)
    with warnings.catch_warnings(action="ignore"):  # that quantised tensors are deprecated
        quantised = torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
    packed = torch.ops.quantized.linear_prepack(quantised)
    product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default

    def project(x: Tensor) -> Tensor:
        rows = x.numpy()  # whose small operations cost half as much as PyTorch's
        scale = np.abs(rows).max(1, keepdims=True, initial=_LEAST_SCALE) / _DIGIT
        rows = rows / scale
        high = np.rint(rows)
        digits = np.concatenate([high, (rows - high) * (2 * _DIGIT)])
        y = product(torch.from_numpy(digits), 1.0, _DIGIT + 1, packed).numpy()
        return torch.from_numpy((y[: len(x)] + y[len(x) :] / (2 * _DIGIT)) * scale)

    return project


def _portable_float16(weight: Tensor) -> Product:
    stored = weight.half()

    def project(x: Tensor) -> Tensor:
        if len(x) > _FEW_ROWS:
            return F.linear(x, stored.float())
        scale = x.abs().amax(1, keepdim=True) + _LEAST_SCALE  # float16 has a narrow range
        return F.linear((x / scale).half(), stored) * scale

    return project


def _portable_int8(weight: Tensor) -> Product:
    scales = _int8_scales(weight)
    stored = (weight / scales[:, None]).round().to(torch.int8)

    def project(x: Tensor) -> Tensor:
        if len(x) > _FEW_ROWS:
            return F.linear(x, stored.float()) * scales
        return torch._weight_int8pack_mm(x.contiguous(), stored, scales)

    return project


def _int8_scales(weight: Tensor) -> Tensor:
    """One scale for each output, which maps its largest weight to 127."""
    return weight.abs().amax(1) / 127 + _LEAST_SCALE
