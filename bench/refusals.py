"""Every way in which a peer may drop out. Any other fails the run, so that none raises our lead."""

import re

import numpy as np


class Unsupported(Exception):
    """The peer has no operator for this case."""


def require(condition):
    if not condition:
        raise Unsupported


EXPECTED_ERRORS = {
    "PyTorch": [
        r"not implemented for '(Half|BFloat16|Byte|Char|Short|Int|Long)'",
        r"pad should be at most half of effective kernel size",
        r"input_width <= std::numeric_limits<integer_t>::max",  # uint8 with channels last
    ],
    "ONNX Runtime": [
        r"Type 'tensor\(\w+\)' of input parameter .* is invalid",
        r"Could not find an implementation for",
        r"\(MaxRoiPool\) bound to different types",
    ],
    "OpenVINO": [
        r"MaxRoiPool operator only supports float",
        r"ROIs is expected to be a floating",
        r"feature maps \(inputs\) and ROIs is expected to be the same",
        r"must be numeric. Got: boolean",
    ],
}


def is_expected(peer, error):
    patterns = EXPECTED_ERRORS.get(peer.split(",")[0], [])
    return isinstance(error, Unsupported) or any(re.search(p, str(error)) for p in patterns)


def may_disagree(peer, case):
    """Whether a peer is known to compute something else here."""
    if peer.startswith("PyTorch"):
        # Its ceil_mode is not quite `same`, and it adds up 16-bit gradients in 16 bits.
        return case.scheme == "same" or (case.call in ("gradient", "layer") and "16" in case.dtype)
    if peer in ("ONNX Runtime", "OpenVINO", "torchvision") and case.boxes:
        return not case.aligns  # they lay the bins of a box in float32
    if peer == "OpenVINO":
        # It lays adaptive bins in float32 too, which is not exact on a long axis.
        return (
            case.scheme == "adaptive"
            and max(case.shape[2:]) * max(map(np.max, case.levels)) > 2**24
        )
    return False
