import awkward
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sppool


def test_left_padding_is_not_pooled():
    y = sppool.spp([[90, 90, 90, 2, 4]], 1, reduce="mean", layout="NL", mask=[[0, 0, 0, 1, 1]])
    assert y.tolist() == [[3]]


@given(st.data())
def test_a_mask_gives_the_results_of_its_crops(data):
    x = data.draw(awkward.arrays(dtypes=["f4", "f8"], most_cells=5000))[:3]
    ends = [st.lists(st.integers(0, n), min_size=2, max_size=2, unique=True) for n in x.shape[2:]]
    crops = [(i, ..., *(slice(*sorted(data.draw(each))) for each in ends)) for i in range(len(x))]
    mask = np.zeros(x[:, :1].shape, data.draw(st.sampled_from(["?", "i8", "u1", ">i4", "f4"])))
    for crop in crops:
        mask[crop] = 1
    view, layout = data.draw(awkward.in_any_layout(x))
    names = "NC" + {1: "L", 2: "HW", 3: "DHW"}[x.ndim - 2]
    mask = mask[:, 0].transpose(0, *(names.index(axis) - 1 for axis in layout if axis not in "NC"))

    maps = [x[crop] for crop in crops]
    y = sppool.spp(view, layout=layout, mask=mask)
    np.testing.assert_array_equal(y, sppool.spp(maps, layout=names))
    expected, grad = np.zeros(x.shape), np.ones_like(y)
    for crop, gradient in zip(crops, sppool.spp_backward(maps, grad, layout=names), strict=True):
        expected[crop] = gradient
    gradient = sppool.spp_backward(view, grad, layout=layout, mask=mask)
    assert np.array_equal(gradient.transpose(list(map(layout.index, names))), expected)


@pytest.mark.parametrize("shape", [(9,), (3, 3), (2, 2, 3)])
def test_exactly_the_rectangles_are_accepted(shape):
    x, layout = np.zeros(shape), "DHW"[: len(shape)]
    for number in range(1, 1 << x.size):
        mask = (number >> np.arange(x.size) & 1).reshape(shape)
        if mask[tuple(slice(min(at), max(at) + 1) for at in mask.nonzero())].all():
            assert sppool.spp(mask, 1, reduce="mean", layout=layout, mask=mask) == 1
        else:
            with pytest.raises(ValueError, match=r"mask\[0\] has holes.*nanmean"):
                sppool.spp(x, layout=layout, mask=mask)


def test_other_bytes_for_true_and_false():
    for mask in np.array([0, 255, 1], "u1").view(bool), np.array([-0.0, 1, 1]):
        assert sppool.spp([9, 1, 2], 1, layout="L", mask=mask) == 2


@pytest.mark.slow
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_tokenizer_s_attention_mask(side):
    name = {"left": "openai-community/gpt2", "right": "google-bert/bert-base-uncased"}[side]
    load = pytest.importorskip("transformers").AutoTokenizer.from_pretrained
    tokenizer = load(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    sentences = ["ok", "Pyramids pool sentences of any length into vectors of one length."]
    table = np.random.default_rng(0).random((len(tokenizer), 8), np.float32)
    expected = sppool.spp([table[ids] for ids in tokenizer(sentences)["input_ids"]], layout="LC")
    for kind in "np", "pt":
        padded = tokenizer(sentences, padding=True, return_tensors=kind)
        assert padded["attention_mask"][0, 0] == (side == "right")
        y = sppool.spp(table[padded["input_ids"]], layout="NLC", mask=padded["attention_mask"])
        assert np.array_equal(y, expected)


@pytest.mark.slow
def test_detr_s_pixel_mask():
    data, transformers = pytest.importorskip("skimage.data"), pytest.importorskip("transformers")
    processor = transformers.DetrImageProcessorPil.from_pretrained("facebook/detr-resnet-50")
    photographs = [data.chelsea(), data.coffee().swapaxes(0, 1)]
    padded = processor(photographs, return_tensors="pt")
    assert not padded["pixel_mask"].all()
    alone = [processor(each, return_tensors="pt")["pixel_values"] for each in photographs]
    y = sppool.spp(padded["pixel_values"], mask=padded["pixel_mask"])
    assert np.array_equal(y, sppool.spp(alone))


def test_a_sentence_follows_each_new_mask():
    x, mask = np.arange(6.0).reshape(1, 6), np.zeros((1, 6), np.int64)
    for length in [2, 5, 2, 6, 5]:
        mask[0] = np.arange(6) < length
        assert sppool.spp(x, 1, layout="NL", mask=mask).item() == length - 1
    with pytest.raises(ValueError, match="holds"):  # the same bytes as a known mask
        sppool.spp(x, 1, layout="NL", mask=mask.view(np.float64))
    with pytest.raises(ValueError, match="shape"):
        sppool.spp(x, 1, layout="NL", mask=mask.T)
