import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilery
from tilery._tools.files import tables
from tilery._tools.files.clouds import occupied_voxels, read_points
from tilery._tools.files.tables import read_routing, read_trace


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
        "Timestamp,Model,Request tokens,Response tokens,Total tokens\n5,a,1200,1,1201\n6,b,7,1,8\n",
        "request_count,num_prefill_tokens,num_decode_tokens\n1,1200,5\n1,7,9\n",
        "prompt_len,context_length\n1200,4096\n7,4096\n",
        "input_tokens,prompt_length\n1200,4800\n7,28\n",
        "id,input_tokens\n1,1200\n# 2,1200\n3,7\n",
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read_trace(saved(tmp_path, text)).tolist() == [1200, 7]


def test_a_trace_is_read_from_json_lines(tmp_path):
    text = '{"timestamp": 0, "input_length": 1200, "hash_ids": [0, 1]}\r\n\n{"input_length": 7.0}'
    assert read_trace(saved(tmp_path, text, "trace.jsonl")).tolist() == [1200, 7]


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        ('{"output_length": 3}', "has no input_length"),
        ('{"input_length": null}', "whole number"),
        ('{"input_length": true}', "whole number"),
        ('{"input_length": 2.5}', "whole number"),
        ("[7]", "one JSON object"),
        ('{"input_le', "not valid JSON"),
    ],
)
def test_a_bad_json_line_is_named(tmp_path, second_line, message):
    path = saved(tmp_path, '{"input_length": 1}\n' + second_line, "trace.jsonl")
    with pytest.raises(tilery.Error, match=f"trace.jsonl: line 2: .*{message}"):
        read_trace(path)


def test_a_large_routing_parses_each_spelling_once(tmp_path, rng, monkeypatch):
    ids = rng.integers(-1, 64, (20_000, 3))
    text = "expert_id_0,expert_id_1,expert_id_2\n" + "".join(f"{a},{b},{c}\n" for a, b, c in ids)
    parse, parsed = tables._whole_number, []
    monkeypatch.setattr(tables, "_whole_number", lambda cell: parsed.append(cell) or parse(cell))
    assert_array_equal(read_routing(saved(tmp_path, text)), ids)
    assert len(parsed) == 65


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


def street(rng, width):
    """Points in no order, whose number suits every width. Further columns are as in real scans."""
    ranges = [(-50, 50), (-50, 50), (-2, 4), (0, 255), (0, 31), (0, 1), (0, 0.1), (-1, 1)]
    return np.column_stack([rng.uniform(*r, 1680) for r in ranges[:width]]).astype(np.float32)


@pytest.mark.parametrize("width", range(3, 9))
@pytest.mark.parametrize(("name", "usual"), [("a.bin", 4), ("a.xyz.bin", 3), ("a.pcd.bin", 5)])
def test_no_bin_is_read_at_a_width_that_its_values_belie(tmp_path, rng, width, name, usual):
    points = street(rng, width)
    path = saved(tmp_path, points.tobytes(), name)
    if width != usual:
        with pytest.raises(tilery.Error, match=f"give --cloud-columns {width}$"):
            read_points(path)
    assert_array_equal(read_points(path, None if width == usual else width), points[:, :3])


def test_real_scans_show_their_own_width(shared, tmp_path, rng):
    for path in (shared / "data/lidar").glob("*.bin"):
        width = 3 if path.name.endswith(".xyz.bin") else 4
        points = np.fromfile(path, "<f4").reshape(-1, width)[:60_000]
        for rows in (points, rng.permutation(points)):
            assert_array_equal(read_points(saved(tmp_path, rows.tobytes(), path.name)), rows[:, :3])
            with pytest.raises(tilery.Error, match=f"give --cloud-columns {width}$"):
                read_points(saved(tmp_path, rows.tobytes(), "scan.pcd.bin"))


def test_plan_takes_a_clouds_width(cli, tmp_path, rng):
    path = saved(tmp_path, street(rng, 6).tobytes(), "scan.bin")
    plan = ["plan", "sparse_conv3d", "--in-channels", 4, "--out-channels", 4, "--cloud", path]
    assert cli(*plan, "--cloud-columns", 6, "--json").json()["problem"]["num_inputs"] == 1680


PCD = """# .PCD v0.7 - Point Cloud Data file format
VERSION 0.7
FIELDS intensity x y z
SIZE 4 4 4 4
TYPE F F F F
COUNT 1 1 1 1
WIDTH 3
HEIGHT 1
VIEWPOINT 0 0 0 1 0 0 0
POINTS 3
DATA {}
"""
PLY = """ply
format {} 1.0
comment a scan
element vertex 3
property float intensity
property float x
property float y
property float z
end_header
"""
ROWS = np.float32([[9, 1, 2, 3], [9, np.nan, np.nan, np.nan], [9, -4, 5, 6.5]])
TEXT_ROWS = "9 1 2 3\n9 nan nan nan\n9 -4 5 6.5\n"
# LZF may store bytes as they are, in runs of up to 32, each after its length less one.
LZF = b"".join(bytes([11]) + column.tobytes() for column in ROWS.T)
CLOUDS = {
    "text.pcd": (PCD.format("ascii") + TEXT_ROWS).encode(),
    "windows.PCD": (PCD.format("ascii") + TEXT_ROWS).replace("\n", "\r\n").encode(),
    "binary.pcd": PCD.format("binary").encode() + ROWS.tobytes(),
    "packed.pcd": PCD.format("binary_compressed").encode() + np.uint32([52, 48]).tobytes() + LZF,
    "text.ply": (PLY.format("ascii") + TEXT_ROWS).encode(),
    "windows.ply": (PLY.format("ascii") + TEXT_ROWS).replace("\n", "\r\n").encode(),
    "little.ply": PLY.format("binary_little_endian").encode() + ROWS.tobytes(),
    "big.ply": PLY.format("binary_big_endian").encode() + ROWS.astype(">f4").tobytes(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CLOUDS)
def test_pcd_and_ply_are_read_whole_or_refused(tmp_path, name):
    whole = CLOUDS[name]
    assert read_points(saved(tmp_path, whole, name)).tolist() == [[1, 2, 3], [-4, 5, 6.5]]
    for length in range(len(whole) - 5):
        with pytest.raises(tilery.Error, match=name):
            read_points(saved(tmp_path, whole[:length], name))


def test_a_missing_reader_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypcd4.pypcd4", None)
    with pytest.raises(tilery.Error, match="needs `pip install pypcd4`"):
        read_points(saved(tmp_path, PCD.format("ascii").encode(), "scan.pcd"))
