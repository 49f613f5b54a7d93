"""The peers. Each way of using one takes a case, its (N, C, *spatial) array and a thread count,
and returns the call to time. The table shows each peer's fastest way."""

import array_peers
from graph_peers import onnxruntime_peer, openvino_peer
from torch_peer import torch_peer

PEERS = {
    "numpy": [
        array_peers.numpy_by_slices,
        array_peers.numpy_by_reshaping,
        array_peers.numpy_by_reduceat,
        array_peers.numpy_by_bins,
    ],
    "PyTorch": [torch_peer(False, False), torch_peer(False, True)],
    "PyTorch, channels last": [torch_peer(True, False), torch_peer(True, True)],
    "ONNX Runtime": [onnxruntime_peer(False), onnxruntime_peer(True)],
    "OpenVINO": [openvino_peer(False), openvino_peer(True)],
    "JAX": [array_peers.jax_peer],
    "OpenCV": [array_peers.opencv_peer],
    "Bottleneck": [array_peers.bottleneck_peer],
    "da.coarsen": [array_peers.coarsen_peer],
}
