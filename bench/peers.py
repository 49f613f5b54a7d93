"""The peers. Each way of using one takes a case, its (N, C, *spatial) array and a thread count,
and returns the call to time. The table shows each peer's fastest way."""

import itertools

import array_peers
from box_peers import torchvision_peer
from graph_peers import onnxruntime_peer, openvino_peer
from litert_peer import litert_peer
from torch_peer import torch_peer

# Of two choices. The second is whether coarse levels are pooled from finer ones.
BOTH_WAYS = list(itertools.product([False, True], repeat=2))
PEERS = {
    "numpy": [
        array_peers.numpy_by_slices,
        array_peers.numpy_by_reshaping,
        array_peers.numpy_by_reduceat,
        array_peers.numpy_by_bins,
    ],
    "matrix product": [array_peers.matrix_product],
    "PyTorch": [torch_peer(False, *way) for way in BOTH_WAYS],
    "PyTorch, channels last": [torch_peer(True, *way) for way in BOTH_WAYS],
    "torchvision": [torchvision_peer],
    "ONNX Runtime": [onnxruntime_peer(*way) for way in BOTH_WAYS],
    "OpenVINO": [openvino_peer(False), openvino_peer(False, nests=True), openvino_peer(True)],
    "LiteRT": [litert_peer(False, False), litert_peer(False, True)],
    "LiteRT, from numpy": [litert_peer(True, False), litert_peer(True, True)],
    "JAX": [array_peers.jax_peer],
    "OpenCV": [array_peers.opencv_peer],
    "Bottleneck": [array_peers.bottleneck_peer],
    "da.coarsen": [array_peers.coarsen_peer],
}
