"""The examples, and real feature maps. These download microsoft/resnet-50."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from processes import linux_only, run

import sppool

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    for module in "transformers", "onnxscript", "onnxruntime", "skimage":
        pytest.importorskip(module)
    folder = tmp_path_factory.mktemp("resnet")
    run(EXAMPLES / "export_trunk.py", folder, timeout=600)
    return folder


@linux_only
def test_training_exporting_and_serving(tmp_path):
    for module in "torch", "sklearn", "tqdm", "onnxscript":
        pytest.importorskip(module)
    trained = run(EXAMPLES / "train_digits.py", "--epochs", 4, "--export", tmp_path, timeout=600)
    assert [float(row.split()[1]) > 0.8 for row in trained.stdout.splitlines()[-3:]] == [True] * 3

    # The service sees the standard library and these two, and nothing else.
    packages = tmp_path / "packages"
    packages.mkdir()
    for name in "numpy", "onnxruntime":
        folder = Path(pytest.importorskip(name).__file__).parent
        (packages / name).symlink_to(folder)
    served = run("-S", EXAMPLES / "serve_digits.py", tmp_path, PYTHONPATH=str(packages))
    differences = re.findall(r"differ from PyTorch's by (\S+)", served.stdout)
    assert len(differences) == 7
    assert max(map(float, differences)) < 1e-4


def test_boxes_from_training_to_serving(tmp_path):
    for module in "transformers", "sklearn", "onnxscript", "onnxruntime":
        pytest.importorskip(module)
    printed = run(EXAMPLES / "classify_boxes.py", tmp_path, "--steps", 80, timeout=600).stdout
    whole, cut = map(float, re.findall(r"ms for 300 boxes, accuracy (\S+)", printed))
    assert whole == cut > 0.8


def test_inference_without_torch(exported):
    result = run("-X", "importtime", EXAMPLES / "classify.py", exported)
    assert re.search(r"^chelsea: .*\(1, 43008\): .*cat", result.stdout, re.MULTILINE)
    assert re.search(r"^chelsea thumbnail: .*3, 4\) -> \(1, 43008\)", result.stdout, re.MULTILINE)
    imported = re.findall(r"\| +(\S+)$", result.stderr, re.MULTILINE)
    assert "sppool" in imported
    assert "torch" not in imported


def test_region_matching(exported):
    pytest.importorskip("matplotlib")
    stdout = run(EXAMPLES / "match_region.py", exported, "--output", exported / "m.png").stdout
    query, best = map(json.loads, re.findall(r"\[.*?\]", stdout))
    assert 0 < query[0] - best[0] <= 96  # the right camera sees everything further left
    assert abs(query[1] - best[1]) <= 32
    assert (exported / "m.png").stat().st_size > 0


def test_resnet_features_of_photographs_equal_torch_s():
    torch, data = pytest.importorskip("torch"), pytest.importorskip("skimage.data")
    model = pytest.importorskip("transformers").ResNetModel.from_pretrained("microsoft/resnet-50")
    maps = []
    for name in "astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "retina":
        image = torch.tensor(getattr(data, name)()).permute(2, 0, 1)[None] / 64 - 2
        with torch.no_grad():
            maps.append(model(image).last_hidden_state)
    vectors = sppool.spp(maps)
    assert vectors.shape == (6, 2048 * 21)
    assert len({x.shape for x in maps}) == 6
    for x, vector in zip(maps, vectors, strict=True):
        levels = [torch.nn.MaxPool2d(*sppool.solve(x.shape[2:], bins))(x) for bins in (4, 2, 1)]
        assert np.array_equal(vector, torch.cat([level.flatten() for level in levels]))

    # A 96 x 144 crop has three rows of cells, which repeat at the finest level.
    with torch.no_grad():
        thumbnail = model(image[..., :96, :144]).last_hidden_state
    fine = sppool.split(sppool.spp([*maps, thumbnail]))[0][-1]
    across = torch.nn.functional.max_pool2d(thumbnail, (1, 2), (1, 1))
    assert np.array_equal(fine, torch.nn.functional.adaptive_max_pool2d(across, 4)[0])
