import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilery
from tilery._files.clouds import occupied_voxels, read_points
from tilery._files.tables import read_routing, read_trace


def saved(tmp_path, content, name="file.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "input_tokens,output_tokens\n1200,5\n7,9\n",
        "\ufeffinput_tokens,output_tokens\r\n1200,5\r\n7,9",
        "input_tokens,output_tokens\r1200,5\r7,9\r",
        "Input Tokens;OUTPUT_TOKENS\n1200;5\n7;9\n",
        "sep=;\noutput_tokens;input_tokens\n5;1200\n9;7,0\n",
        "input_tokens\toutput_tokens\n1200\t5\n7\t9\n",
        'Requests, by day; with input_tokens\n\n"input_tokens", "x"\n"1200", 5\n,\n\n 7.0 ,9,\n',
        "input_tokens\n1200\n# a note\ninput_tokens\n7\n",
        "# input_tokens\n1.200000000000000000e+03\n7E0\n",
        "TIMESTAMP,ContextTokens\n2023-11-16 18:15:46,1200\n2023-11-16 18:15:50,7\n",
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read_trace(saved(tmp_path, text)).tolist() == [1200, 7]


def test_routing_ignores_gate_weights_with_decimal_commas(tmp_path):
    text = "Layer 1\nE1;E0;W0;W1\n-1;3;0,5;0,25\n2;0;0,1;0,9\n"
    assert read_routing(saved(tmp_path, text)).tolist() == [[3, -1], [0, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row with a column named input_tokens"),
        ("1200,5\n", "no header row"),
        ("input_tokens\n", "no rows below the header"),
        ("input_tokens,x\n1,200,5\n", "line 2 has 3 fields, but the header has 2"),
        ("input_tokens,x\n1.000,5\n", "line 2: input_tokens is '1.000'"),
        ("input_tokens,x\n5,5\n,5\n", "line 3: input_tokens is ''"),
        ("input_tokens,x\n#N/A,5\n", "line 2: input_tokens is '#N/A'"),
        ("input_tokens\n1.5e0\n", "whole number"),
        ("input_tokens\n-3\n", "at least 0"),
        ("input_tokens,input_tokens\n1,2\n", "keep one"),
        ("input_tokens\n5\n".encode("utf-16"), "save the file as UTF-8"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(tilery.Error, match=f"file.csv: .*{message}"):
        read_trace(saved(tmp_path, content))


def test_clouds_read_alike_from_bin_and_npy(tmp_path):
    points = np.array([[1, 2, 3, 9], [np.nan, 0, 0, 9], [-1, 2, 3, 9], [1.1, 2, 3, 9]], np.float32)
    np.save(tmp_path / "scan.npy", points.astype(">f8"))
    for path in (
        tmp_path / "scan.npy",
        saved(tmp_path, points.tobytes(), "scan.bin"),
        saved(tmp_path, points[:, :3].tobytes(), "scan.xyz.bin"),
    ):
        assert_array_equal(occupied_voxels(read_points(path), 0.5), [[0, 0, 0, 4], [0, 0, 0, 0]])


def test_a_cloud_of_another_width_names_the_flag(tmp_path):
    path = saved(tmp_path, np.ones((3, 5), np.float32).tobytes(), "scan.bin")
    with pytest.raises(tilery.Error, match="--cloud-columns"):
        read_points(path)
    assert read_points(path, 5).shape == (3, 3)
