"""The operators that stand for the layer in compiled and exported graphs.

`sppool::spp` chooses between sppool's kernel, which is `sppool::pool`, and the tensor form.
Each takes an (N, C, *spatial) tensor, all levels' grids end to end, and then the other options.
"""

import functools
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from sppool._arguments.checks import Array
from sppool._arguments.inputs import as_array
from sppool._arguments.layout import LAYOUTS_BY_NDIM
from sppool._calls import prepared
from sppool._calls.backward import keeps_channels_last
from sppool._native import Call
from sppool._pyramid import Pyramid, get_pyramid
from sppool._schemes import Scheme
from sppool.torch import _kernel
from sppool.torch._tensor_form import is_exporting, is_jit_tracing, pool_in_operators, result_dtype

_custom_schemes: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def name_scheme(scheme: Scheme) -> tuple[str, Scheme]:
    """An operator takes no functions, so a custom scheme travels by name.

    The name holds for as long as the second result lives.
    """
    if isinstance(scheme, str):
        return scheme, scheme
    if not type(scheme).__weakrefoffset__ or not isinstance(scheme, Hashable):
        scheme = functools.partial(scheme)
    name = f"function {id(scheme)} of the process that made this graph"
    _custom_schemes[name] = scheme
    return name, scheme


def scheme_named(name: str) -> Any:
    return _custom_schemes.get(name, name) if name.startswith("function") else name


def is_transformed(x: Tensor) -> bool:
    """A kernel has no rules for torch.func or forward-mode derivatives."""
    # No public call tells whether a transform is active.
    return torch._C._are_functorch_transforms_active() or (
        forward_ad.unpack_dual(x).tangent is not None
    )


def has_values(x: Tensor) -> bool:
    """As opposed to a tensor that is being traced, or batched, or is on the meta device."""
    if type(x) not in (Tensor, torch.nn.Parameter) or torch.overrides.has_torch_function((x,)):
        return False
    try:
        x.data_ptr()
    except RuntimeError:
        return False
    return not x.is_meta and not is_jit_tracing()


def _options(
    x: Tensor, counts: Sequence[int], reduce: str, scheme: str, order: str
) -> tuple[Any, ...]:
    """From an operator's arguments to levels, reduce, scheme, layout and order."""
    levels = list(zip(*[iter(counts)] * (x.dim() - 2), strict=True))
    return levels, reduce, scheme_named(scheme), LAYOUTS_BY_NDIM[x.dim() - 2], order


def _pyramid(x: Tensor, *arguments: Any) -> Pyramid:
    levels, reduce, scheme, layout, order = _options(x, *arguments)
    return get_pyramid(levels, layout, reduce, scheme, order)


def _checked_crops(x: Tensor, pyramid: Pyramid, sizes: Any, mask: Any) -> Array | None:
    """None if there is no padding, or if its values are not known yet."""
    if (sizes is None and mask is None) or any(type(size) is not int for size in x.shape):
        return None
    padding: list[Any] = [None, None]
    for index, given in enumerate([sizes, mask]):
        if given is None:
            continue
        if type(given) is not Tensor or given.is_meta:
            return None
        plain = torch.func.debug_unwrap(given)
        if plain.shape != given.shape:  # under vmap, it has values for many calls
            return None
        # A transform would wrap it again, and hide its values. No public call suspends one.
        with torch._C._DisableFuncTorch():
            padding[index] = as_array(plain.detach().cpu(), "sizes" if index == 0 else "mask")
    return prepared.prepare_for(pyramid, np.broadcast_to(0, tuple(x.shape)), *padding)[0].crops


def in_tensor_form(
    x: Tensor, pyramid: Pyramid, sizes: Any, mask: Any, for_gradient: bool
) -> Tensor:
    """Where `sizes` or `mask` has values, bad ones raise the errors of `spp`."""
    crops = _checked_crops(x, pyramid, sizes, mask)
    if crops is None or not len(crops) or not callable(pyramid.scheme):
        checked = crops is not None
        return pool_in_operators(x, pyramid, sizes, mask, for_gradient, checked)
    samples = [x[(i, None, ..., *[slice(*each) for each in crop])] for i, crop in enumerate(crops)]
    return torch.cat(
        [pool_in_operators(each, pyramid, for_gradient=for_gradient) for each in samples]
    )


def choose_form(
    x: Tensor,
    counts: Sequence[int],
    reduce: str,
    scheme: str,
    order: str,
    sizes: Any = None,
    mask: Any = None,
) -> Tensor:
    exports, transformed = is_exporting(), is_transformed(x)
    if x.is_cpu and not exports and not transformed:
        y: Tensor = POOL(x, counts, reduce, scheme, order, sizes, mask)
        return y
    for_gradient = not exports and (transformed or (x.requires_grad and torch.is_grad_enabled()))
    return in_tensor_form(x, _pyramid(x, counts, reduce, scheme, order), sizes, mask, for_gradient)


def _batched_spp(info: Any, in_dims: Any, x: Tensor, *arguments: Any) -> tuple[Tensor, int]:
    """The mapped axis joins N."""

    def joined(tensor: Tensor, axis: int | None) -> Tensor:
        if axis is None:
            return tensor.expand(info.batch_size, *tensor.shape)
        return tensor.movedim(axis, 0)

    x = joined(x, in_dims[0])
    padding: list[Any] = [None, None]
    for i, (tensor, axis) in enumerate(zip(arguments[4:], in_dims[5:], strict=True)):
        if tensor is not None:
            tensor = joined(tensor, axis)
            padding[i] = tensor.flatten(0, 1) if i else tensor.reshape(-1, x.dim() - 3)
    return SPP(x.flatten(0, 1), *arguments[:4], *padding).unflatten(0, x.shape[:2]), 0


def _prepare(x: Tensor, *arguments: Any) -> tuple[Call, list[Array]]:
    sizes, mask = (*arguments[4:], None, None)[:2]  # PyTorch leaves out trailing defaults
    return _kernel.prepare_tensors([x], False, _options(x, *arguments[:4]), sizes, mask)


def _pool(x: Tensor, *arguments: Any) -> Tensor:
    return _kernel.forward(*_prepare(x, *arguments))


def _backward(x: Tensor, grad: Tensor, *arguments: Any) -> Tensor:
    return _kernel.backward(*_prepare(x, *arguments), grad)[0]


def _empty_rows(x: Tensor, *arguments: Any) -> Tensor:
    pyramid = _pyramid(x, *arguments[:4])
    return x.new_empty((x.shape[0], x.shape[1] * pyramid.bins), dtype=result_dtype(x, pyramid))


def empty_gradient(x: Tensor, *arguments: Any) -> Tensor:
    """Compilers rely on these strides."""
    if keeps_channels_last(x.shape[1], x.stride(1)):
        return x.new_empty(x.movedim(1, -1).shape).movedim(-1, 1)
    return x.new_empty(x.shape)


def gradient_in_graph(
    x: Tensor, grad: Tensor, options: Sequence[Any], sizes: Any, mask: Any
) -> Tensor:
    if torch.is_grad_enabled() or is_transformed(grad):  # it will itself be differentiated
        pool = functools.partial(
            in_tensor_form, pyramid=_pyramid(x, *options), sizes=sizes, mask=mask, for_gradient=True
        )
        return cast(Tensor, torch.func.vjp(pool, x)[1](grad)[0])
    return cast(Tensor, SPP_BACKWARD(x, grad, *options, sizes, mask))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], *inputs[5:])
    ctx.options = inputs[1:5]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, sizes, mask = ctx.saved_tensors
    return gradient_in_graph(x, grad, ctx.options, sizes, mask), *[None] * 6


_OPTIONS = "int[] counts, str reduce, str scheme, str order"
_PADDING = "Tensor? sizes=None, Tensor? mask=None"
_library = torch.library.Library("sppool", "DEF")
_library.define(f"spp(Tensor x, {_OPTIONS}, {_PADDING}) -> Tensor")
_library.define(f"pool(Tensor x, {_OPTIONS}, Tensor? sizes, Tensor? mask) -> Tensor")
_library.define(f"spp_backward(Tensor x, Tensor grad, {_OPTIONS}, {_PADDING}) -> Tensor")
SPP, POOL = torch.ops.sppool.spp.default, torch.ops.sppool.pool.default
SPP_BACKWARD = torch.ops.sppool.spp_backward.default
_library.impl(SPP, choose_form, "CompositeImplicitAutograd")  # that is, in terms of other operators
_library.impl(POOL, _pool, "CPU")
_library.impl(SPP_BACKWARD, _backward, "CPU")
torch.library.register_vmap(SPP, _batched_spp, lib=_library)
torch.library.register_fake(POOL, _empty_rows, lib=_library)
torch.library.register_fake(SPP_BACKWARD, empty_gradient, lib=_library)
torch.library.register_autograd(POOL, _differentiate, setup_context=_save, lib=_library)
