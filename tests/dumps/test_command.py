"""opviz compare"""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import opviz as ov
from opviz.cli import app
from tests.dumps.tiling import normal, nz


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("golden.npy", normal(32, 48))
    nz(normal(32, 48)).tofile("y.bin")


def run(line):
    return CliRunner().invoke(app, ["compare", *line.split()])


@pytest.mark.parametrize(
    ("line", "code", "word"),
    [
        ("y.bin golden.npy --format nz", 0, "PASS"),
        ("y.bin golden.npy --format 29 --dtype float16 --shape 32x48", 0, "PASS"),
        ("y.bin golden.npy", 1, "layout"),
        ("y.bin golden.npy --atol 100", 0, "PASS"),
        ("y.bin golden.npy --shape 5,5", 2, "golden.npy"),
        ("y.bin golden.npy --shape five", 2, "--shape"),
        ("y.bin absent.npy", 2, "absent.npy"),
    ],
)
def test_exit_codes(line, code, word):
    result = run(line)
    assert (result.exit_code, word in result.output) == (code, True)


def test_json():
    record = json.loads(run("y.bin golden.npy --json").stdout)
    assert (record["passed"], record["diagnoses"][0]["kind"], record["version"]) == (False, "layout", 1)


def test_two_folders(tmp_path):
    for folder, sign in (("npu", -1), ("cpu", 1)):
        (tmp_path / folder).mkdir()
        np.save(f"{folder}/right.npy", normal(9, 9))
        np.save(f"{folder}/wrong.npy", sign * normal(9, 9))
    result = run("npu cpu")
    assert (result.exit_code, "1 passed, 1 failed" in result.output) == (1, True)
    (tmp_path / "npu/wrong.npy").unlink()
    assert run("npu cpu").exit_code == 2


def test_a_saved_case():
    x = normal(8, 64, dtype="float32")
    ov.call("ReduceSumD", x=x, axes=[1]).save_case("case")
    x.sum(1).tofile("right.bin")
    x.mean(1).tofile("wrong.bin")
    assert [run(f"{name}.bin case").exit_code for name in ("right", "wrong")] == [0, 1]
