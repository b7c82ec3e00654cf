"""Files as other tools write them are read, and other tools read what we write."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import opviz as ov
from tests.dumps.tiling import normal, nz

DUMP = "MatMul.layer_1.12.3.1700000000000000"


def plain(x):
    return ov.layouts.convert(x, "ND").values


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8"])
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".csv", ".txt", ".bin"])
def test_a_round_trip(tmp_path, suffix, dtype):
    x, path = (normal(5, 7) * 9).astype(dtype), tmp_path / f"权重{suffix}"
    ov.save(x, path)
    loaded = ov.load(path, dtype=dtype, shape=x.shape)
    assert (loaded.dtype, loaded.values.tobytes()) == (x.dtype, x.tobytes())
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


def test_other_tools_read_what_is_saved(tmp_path):
    x = normal(20, 35)
    for name in ("x.npy", "x.csv"):
        ov.save(x, tmp_path / name)
    ov.save({"w": x}, tmp_path / "x.safetensors")
    ov.save(ov.layouts.convert(x, "NZ"), tmp_path / "x.bin")
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), x)
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "x.csv", "float16", delimiter=","), x)
    np.testing.assert_array_equal(safetensors.numpy.load_file(tmp_path / "x.safetensors")["w"], x)
    assert (tmp_path / "x.bin").read_bytes() == nz(x).tobytes()


def test_bfloat16_saved_as_void(tmp_path):
    x = normal(3, 4).astype(ml_dtypes.bfloat16)
    np.save(tmp_path / "x.npy", x)
    loaded = ov.load(tmp_path / "x.npy")
    assert (loaded.dtype, loaded.values.tobytes()) == (x.dtype, x.tobytes())


def test_msaccucmp_names_say_what_is_inside(tmp_path):
    x = normal(32, 48)
    nz(x).tofile(raw := tmp_path / f"{DUMP}.output.0.3_2_16_16.float16.FRACTAL_NZ.bin")
    np.save(saved := tmp_path / f"{DUMP}.output.0.FRACTAL_NZ.npy", nz(x))
    np.testing.assert_array_equal(plain(ov.load(raw)), x)
    np.testing.assert_array_equal(plain(ov.load(saved, shape=(20, 35))), x[:20, :35])


def test_an_atb_dump(tmp_path):
    x = normal(3, 4).astype(ml_dtypes.bfloat16)
    (path := tmp_path / "intensor0.bin").write_bytes(
        b"$Version=1.0\n$Object.Count=1\nformat=2\ndtype=27\ndims=3,4\n$End=1\n" + x.tobytes()
    )
    loaded = ov.load(path)
    assert (loaded.dtype, loaded.shape, loaded.values.tobytes()) == (x.dtype, (3, 4), x.tobytes())


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n-3,4\n",
        "\ufeff1.5,2\r\n-3,4\r\n,\r\n",
        "1,5;2\n-3;4\n",
        "1.5\t2\n\n-3\t4",
        '"1.5","2"\n"-3","4"\n',
        "Layer 3 weights\n\na,b\n1.5,2\n-3,4\n",
        ",a,b\nfirst,1.5,2\nsecond,-3,4\n",
    ],
)
def test_a_csv_as_a_spreadsheet_saves_it(tmp_path, text):
    (path := tmp_path / "X.CSV").write_bytes(text.encode())
    assert ov.load(path).values.tolist() == [[1.5, 2], [-3, 4]]


def test_a_size_that_does_not_fit_gets_the_readings_that_would(tmp_path):
    nz(normal(20, 35)).tofile(path := tmp_path / "y.bin")
    with pytest.raises(ValueError, match=r"y\.bin") as refusal:
        ov.load(path, dtype="float16", shape=(20, 35))
    assert all(word in str(refusal.value) for word in ("3072", "1400", "NZ", "C0"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.npy", b"", "empty"),
        ("x.csv", b"", "empty"),
        ("x.bin", b"", "empty"),
        ("x.pt", pickle.dumps([1]), "pickle"),
        ("x.npy", pickle.dumps([1]), "pickle"),
        ("x.csv", b"1,2\n3\n", "line 2"),
        ("x.safetensors", b"\xff" * 64, "safetensors"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"(?is)(?=.*{name})(?=.*{cause})"):
        ov.load(tmp_path / name, dtype="float16", shape=(2, 2))


def test_a_truncated_npy_and_an_array_of_objects(tmp_path):
    np.save(short := tmp_path / "short.npy", normal(8, 8))
    short.write_bytes(short.read_bytes()[:-10])
    np.save(objects := tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(ValueError, match=r"short\.npy"):
        ov.load(short)
    with pytest.raises(ValueError, match=r"objects\.npy.*pickle"):
        ov.load(objects)


def test_a_large_file_is_mapped(tmp_path):
    with (path := tmp_path / "large.bin").open("wb") as file:
        file.truncate(2**28)
    array = ov.load(path, dtype="float16", shape=(2**13, 2**14)).data
    while not isinstance(array, np.memmap | None):
        array = array.base
    assert isinstance(array, np.memmap)


def test_an_empty_first_value_is_not_the_corner_of_a_header(tmp_path):
    (path := tmp_path / "x.csv").write_text(",2,3\n4,-5.25,6000\n0.125,7,8\n")
    with pytest.raises(ValueError, match="line 1, value 1 is empty"):
        ov.load(path)
    path.write_text(",0,1\n0,-5.25,6000\n1,7,8\n")
    assert ov.load(path).values.tolist() == [[-5.25, 6000], [7, 8]]
