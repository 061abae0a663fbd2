"""Tensors that say that they are on the GPU, and the rules for every operation on them."""

import weakref
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from tests.gpu.pretend.streams import Allocation, Fault, current, enqueue, poison

GPU = torch.device("cuda", 0)

_aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_INDEXING = {_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_}
# The host needs their values, or the sizes of their results.
_WAITING = {_aten._local_scalar_dense, _aten.nonzero, _aten.masked_select, _aten.equal}
_pinned = weakref.WeakSet()  # of storages


class DeviceTensor(torch.Tensor):
    """A tensor on cuda:0, whose values are in the CPU tensor `inner`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner, allocation=None):
        self = cls._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=GPU
        )
        self.inner = inner
        self.allocation = allocation or Allocation(inner.untyped_storage().nbytes())
        if allocation is None and current().graph:
            current().graph.made.append((weakref.ref(self.allocation), inner))
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"DeviceTensor{tuple(self.shape)}"


class _Mode(TorchDispatchMode):
    """Sees the operations that have no device tensor among their inputs, such as factories."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})


@contextmanager
def dispatching():
    """Send this thread's operations to the pretend device."""
    torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(..., device=GPU) copies
    try:
        with _Mode():
            yield
    finally:
        torch._C._set_only_lift_cpu_tensors(False)


def pin(tensor):
    _pinned.add(tensor.untyped_storage())
    return tensor


def unwrap(value):
    """The CPU's counterpart of a device tensor or of the device."""
    if isinstance(value, DeviceTensor):
        return value.inner
    return torch.device("cpu") if _is_gpu(value) else value


def _is_gpu(value):
    return isinstance(value, torch.device) and value.type == "cuda"


def _dispatch(func, args, kwargs):
    leaves = tree_leaves((args, kwargs))
    inputs = [leaf for leaf in leaves if isinstance(leaf, DeviceTensor)]
    if not inputs and not any(map(_is_gpu, leaves)):
        if kwargs.get("pin_memory"):
            return pin(func(*args, **{**kwargs, "pin_memory": False}))
        return func(*args, **kwargs)
    if func.has_kernel_for_dispatch_key(_COMPOSITE):  # inference mode hands these over whole
        with _Mode():
            return func._op_dk(_COMPOSITE, *args, **kwargs)
    if func is _aten.detach_.default:
        return args[0]
    if func is _aten._to_copy.default and _is_gpu(kwargs.get("device") or GPU) != bool(inputs):
        return _move(args[0], kwargs.get("dtype"), kwargs.get("non_blocking"))
    if func is _aten.copy_.default and len(inputs) == 1:
        return _transfer(*args)
    _check_host_use(func, args, leaves)
    return _compute(func, args, kwargs, inputs)


def _check_host_use(func, args, leaves):
    """Refuse CPU tensors, but for scalars and indices, and wait where the host would."""
    indices = [i for i in args[1] if i is not None] if func.overloadpacket in _INDEXING else []
    for leaf in leaves:
        is_on_host = isinstance(leaf, torch.Tensor) and not isinstance(leaf, DeviceTensor)
        if is_on_host and leaf.ndim and not any(leaf is index for index in indices):
            raise Fault(f"{func} has tensors on the CPU and on the GPU")
    waits = any(not isinstance(i, DeviceTensor) or i.dtype == torch.bool for i in indices)
    if waits or func.overloadpacket in _WAITING:
        current().synchronize()


def _compute(func, args, kwargs, inputs):
    inner_args, inner_kwargs = tree_map(unwrap, (args, kwargs))

    def call():
        return func(*inner_args, **inner_kwargs)

    if func.is_view or func is _aten._unsafe_view.default:
        views = call()
        with torch.inference_mode(inputs[0].is_inference()):
            return tree_map(lambda view: DeviceTensor(view, inputs[0].allocation), views)
    if func._schema.is_mutable:
        assert torch.Tag.inplace_view not in func.tags, f"{func} is not supported"
        parameters = func._schema.arguments
        given = {**dict(zip((p.name for p in parameters), args, strict=False)), **kwargs}
        written = [given[p.name] for p in parameters if p.alias_info and p.alias_info.is_write]
        enqueue(call, inputs, written)
        return written[0] if len(written) == 1 else tuple(written)
    if "empty" in func.__name__:
        return DeviceTensor(poison(call()))

    is_capturing = current().graph is not None
    buffers = _unfilled_result(func, args, kwargs) if is_capturing else call()

    def fill():
        if is_capturing:
            for buffer, value in zip(tree_leaves(buffers), tree_leaves(call()), strict=True):
                buffer.copy_(value)

    result = tree_map_only(torch.Tensor, DeviceTensor, buffers)
    enqueue(fill, inputs, [leaf for leaf in tree_leaves(result) if isinstance(leaf, DeviceTensor)])
    return result


def _unfilled_result(func, args, kwargs):
    """Allocate an operation's result without running it, as a capture does."""

    def like(tensor, device):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)

    def to_meta(value):
        if isinstance(value, DeviceTensor):
            return like(value, "meta")
        return torch.device("meta") if _is_gpu(value) else value

    args, kwargs = tree_map(to_meta, (args, kwargs))
    return tree_map(lambda tensor: like(tensor, "cpu"), func(*args, **kwargs))


def _move(source, dtype, non_blocking):
    target = torch.empty_like(unwrap(source), dtype=dtype)
    if not isinstance(source, DeviceTensor):
        target = DeviceTensor(target)
    elif non_blocking:
        pin(target)
    return _transfer(target, source, non_blocking)


def _transfer(target, source, non_blocking=False):
    """Copy between the host and the device. Only with pinned memory does the host run ahead."""
    stream = current()
    if stream.graph:
        raise Fault("a copy between the host and the device during a capture")
    if isinstance(target, DeviceTensor):
        enqueue(lambda: target.inner.copy_(source), [], [target])
        if not non_blocking:
            stream.synchronize()
        elif source.untyped_storage() in _pinned:
            sent = source.clone()
            stream.on_wait.append(lambda: _check_unchanged(source, sent))
        return target
    stream.issue([source.allocation], [])
    values = source.inner.clone()
    stream.on_wait.append(lambda: target.copy_(values))
    if non_blocking and target.untyped_storage() in _pinned:
        poison(target)
    else:
        stream.synchronize()
    return target


def _check_unchanged(source, sent):
    if not torch.allclose(source, sent, rtol=0, atol=0, equal_nan=True):
        raise Fault("pinned memory was changed before its copy was waited for")
