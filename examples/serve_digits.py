"""Classify digits of any size with the file that `train_digits.py --export FOLDER` wrote.

This needs only numpy and ONNX Runtime: neither PyTorch nor sppool.
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    session = onnxruntime.InferenceSession(folder / "digits.onnx")
    for path in sorted(folder.glob("*.npz")):
        saved = np.load(path)
        (logits,) = session.run(None, {"images": saved["images"]})
        difference = abs(logits - saved["logits"]).max()
        print(f"{path.stem}: {logits.argmax(1)}; logits differ from PyTorch's by {difference:.1e}")


if __name__ == "__main__":
    main()
