"""A pretend card, on which the code for a GPU runs without one.

Its tensors lie in main memory, but say that they are on `cuda:0`, so the code takes its branches
for a card. As on a real one, they cannot meet the CPU's tensors or become arrays. It shows nothing
of CUDA's kernels, their rounding, their speed or their memory.
"""

import threading
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CARD = torch.device("cuda", 0)
FREE_BYTES = 2**33
# These take tensors of both sides, or only read a device's name.
INDEXING = ("__getitem__", "__setitem__")
UNCHECKED = ("copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to", "device")


@contextmanager
def card():
    run = threading.Thread.run

    def run_on_card(thread):  # a mode holds for one thread
        with _Pretending():
            run(thread)

    with (
        patch.object(threading.Thread, "run", run_on_card),
        patch.object(torch.cuda, "mem_get_info", lambda device=None: (FREE_BYTES, FREE_BYTES)),
        patch.object(torch.cuda, "current_device", lambda: 0),
        _Pretending(),
    ):
        yield


def _on_card(tensor):
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "on_card")


def _placed(result):
    for tensor in filter(torch.is_tensor, tree_leaves(result)):
        tensor.untyped_storage().on_card = True
    return result


def _moved(tensor, to_card):
    if _on_card(tensor) == to_card:
        return tensor
    return _placed(tensor.clone()) if to_card else tensor.clone()


def _is_card(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class _Pretending(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in UNCHECKED:
            return function(*args, **kwargs)
        tensors = list(filter(torch.is_tensor, tree_leaves((args, kwargs))))
        here = any(map(_on_card, tensors))
        if name == "to" and len(args) > 1 and not isinstance(args[1], torch.dtype):
            if torch.is_tensor(like := args[1]):
                return _moved(function(*args, **kwargs), _on_card(like))
            if like is not None and _is_card(like):
                return _moved(function(args[0], "cpu", *args[2:], **kwargs), True)
            return _moved(function(*args, **kwargs), here and like is None)
        if (device := kwargs.get("device")) is not None:
            if _is_card(device):
                return _moved(function(*args, **kwargs | {"device": "cpu"}), True)
            return _moved(function(*args, **kwargs), False)
        if not here:
            return function(*args, **kwargs)
        if name == "cpu":
            return _moved(args[0], False)
        if name == "__get__":
            answers = {"device": CARD, "is_cuda": True, "is_cpu": False}
            if (asked := function.__self__.__name__) in answers:
                return answers[asked]
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on the card cannot become an array. Call .cpu() first.")
        if "mkldnn" in str(function):
            raise RuntimeError(f"{function} does not run on a card.")
        if name == "mm" and "out_dtype" in kwargs:  # which only a card has
            function, args, kwargs = torch.mm, [each.detach().float() for each in args], {}
        checked = tensors[:1] if name in INDEXING else tensors
        if not all(_on_card(tensor) or tensor.ndim == 0 for tensor in checked):
            raise RuntimeError(f"{name} got tensors on the card and on the CPU.")
        return _placed(function(*args, **kwargs))
