"""Reads external tensors through one memory map for each file.

onnx_ir maps the file once for each tensor. That uses up the process's file descriptors, and saving
the model then fails while any array still views such a map.
"""

import mmap
import os
import threading
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary, finalize

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

# By device, inode and size. A map closes with the last array that views it.
_MAPS: WeakValueDictionary[tuple[int, int, int], mmap.mmap] = WeakValueDictionary()
# onnx_ir unpacks through a map that the tensor itself holds, and models share their tensors.
_ONE_UNPACKING = threading.Lock()


def array_of(tensor: ir.TensorProtocol) -> NDArray[Any]:
    if not isinstance(tensor, ir.ExternalTensor):
        return np.asarray(tensor.numpy())
    if tensor.dtype.bitwidth % 8 or not tensor.size:
        with _ONE_UNPACKING:
            unpacked = np.array(tensor.numpy())
            tensor.release()
        return unpacked
    dtype = tensor.dtype.numpy().newbyteorder("<")
    mapped, start = _map_of(tensor.path), tensor.offset or 0
    flat = np.frombuffer(mapped, dtype, tensor.size, start)
    # Or one array that lives on would keep every page that was ever read in this process's memory.
    lead = start % mmap.PAGESIZE
    finalize(flat, mapped.madvise, mmap.MADV_DONTNEED, start - lead, lead + flat.nbytes)
    return flat.reshape(tensor.shape.numpy())


def external_attributes(model: ir.Model) -> list[tuple[ir.Node, ir.Attr]]:
    """Such as the value of a Constant."""
    return [
        (node, attribute)
        for graph in (model.graph, *(each.graph for each in model.functions.values()))
        for node in graph.all_nodes()
        for attribute in node.attributes.values()
        if isinstance(attribute.value, ir.ExternalTensor)
    ]


def load_attributes(model: ir.Model) -> None:
    """Or a model that is saved in another folder would refer to a file that is not there."""
    for node, attribute in external_attributes(model):
        stored = attribute.value
        tensor = ir.Tensor(array_of(stored), stored.dtype, name=stored.name)
        node.attributes.add(ir.AttrTensor(attribute.name, tensor, attribute.doc_string))


def _map_of(path: str) -> mmap.mmap:
    with Path(path).open("rb") as file:
        status = os.fstat(file.fileno())
        key = (status.st_dev, status.st_ino, status.st_size)
        if (mapped := _MAPS.get(key)) is None:
            mapped = _MAPS[key] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return mapped
