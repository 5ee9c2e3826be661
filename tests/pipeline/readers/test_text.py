import bz2
import contextlib
import gzip
import lzma
import pickle
import random
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from msvd.errors import InputError
from msvd_pipeline.readers import open_inputs, read
from msvd_pipeline.readers.text import stream

POINTS = [[1000.5, 2.25, 3.125], [2000.5, 3.25, 4.125], [3.5, -4.25, 5.125]]
ROWS = "1000.5,2.25,3.125\n2000.5,3.25,4.125\n3.5,-4.25,5.125\n"
CLEAN = "x,y,z\n" + ROWS
SPACED = ROWS.replace(",", " ")


@pytest.fixture
def load(tmp_path):
    def load(content, name="cloud.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, **options)

    return load


def prefixed(prefixes, rows=ROWS):
    return "".join(f"{a}{b}\n" for a, b in zip(prefixes, rows.splitlines(), strict=True))


SAME_AS_CLEAN = {
    "no header": ROWS,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned": "  " + CLEAN.replace(",", " \t  ").replace("\n", "  \n  "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": ROWS.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": SPACED.replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "an unnamed index": "x y z\n" + prefixed(["1 ", "2 ", "3 "], SPACED),
    "thousands": CLEAN.replace("1000.5", '"1,000.5"').replace("2000.5", '"2,000.5"'),
    "thousands with points": CLEAN.translate({44: ";", 46: ","}).replace("000", ".000"),
    "a ruler": "x y z\n--- --- ---\n" + SPACED,
    "dashes for units": "x,y,z\n-,-,-\n" + ROWS,
    "title": "Survey of x and y, 2024\n\n" + CLEAN,
    "padded title": "Survey,,\nPoints,3,\n,,\n" + CLEAN,
    "title without header": "Scan 1 of the north wall\n" + SPACED,
    "long comment": "# remark\n" * 3000 + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# made 2024\n" + CLEAN.replace("\n2000", "\n# 1,2,3\n// more\n2000") + "% end\n",
    "a row commented out": "#9.5,9.5,9.5\n" + ROWS,
    "remark after a row": SPACED.replace("3.125", "3.125 # corner"),
    "header in a comment": "# x y z\n" + ROWS,
    "cloudcompare": "//X;Y;Z\n3\n" + ROWS.replace(",", ";"),
    "empty rows": CLEAN.replace("\n2000", "\n\n   \n,,\n2000") + ",,\n,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows alone": "x,y,z\n" + ROWS.replace("\n", ",\n"),
    "units in names": "Easting (m),Northing (m),Elevation (m)\n" + ROWS,
    "units in spaced names": "X [m] Y [m] Z [m]\n" + SPACED,
    "a row of units": "x,y,z\nm,m,m\n" + ROWS,
    "two header rows": "place,place,height\n" + CLEAN,
    "repeated header": CLEAN.replace("\n2000", "\nx,y,z\n2000"),
    "pandas index": ",x,y,z\n" + prefixed(["0,", "1,", "2,"]),
    "pandas numbers": "0,1,2\n" + ROWS,
    "pandas index and numbers": ",0,1,2\n" + prefixed(["0,", "1,", "2,"]),
    "r row names": '"x" "y" "z"\n' + prefixed(['"1" ', '"2" ', '"3" '], SPACED),
    "names without header": prefixed(["oak 1,", "oak 2,", "elm,"]),
    "names like comments": "id,x,y,z\n" + prefixed(["#1,", "#2,", "#f00,"]),
    "signs and exponents": "x,y,z\n+1.0005E3,2.25,3.125\n2000.5,3.25,4.125\n3.5,−4.25,5.125\n",
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "fortran": SPACED.replace("1000.5", "1.0005D+03").replace("2.25", "22.5d-1"),
    "padded quotes": CLEAN.replace(",2.25,", ',  "2.25", '),
    "aligned quotes": "x y z\n" + SPACED.replace(" 2.25 ", ' \t "2.25"  '),
    "some trailing separators": CLEAN.replace("4.125", "4.125,, "),
    "joined files": "\ufeff" + CLEAN.replace("\n2000", "\n\ufeffx,y,z\n2000"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_text_as_people_save_it_reads_like_clean_text(load, form):
    assert_array_equal(load(SAME_AS_CLEAN[form]).position, POINTS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_names_survive_each_encoding(load, encoding):
    text = "Süd\nBäume,x,y,z\n" + prefixed(["Müller,", "\x1b[1mÉtang €,", '"a, ""b""\nc",'])
    cloud = load(text.encode(encoding))
    assert_array_equal(cloud.position, POINTS)
    assert cloud["Bäume"].values.tolist() == ["Müller", "\x1b[1mÉtang €", 'a, "b"\nc']


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_text(load, suffix):
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    packed = packers.get(suffix, lambda data: pa.compress(data, "zstd", asbytes=True))(
        CLEAN.encode()
    )
    assert_array_equal(load(packed, f"cloud.CSV.{suffix}").position, POINTS)
    with pytest.raises(InputError, match=r"cut\.csv"):
        load(packed[:-12], f"cut.csv.{suffix}")


def test_a_zip_of_several_files_is_not_read_as_its_first(tmp_path):
    path = tmp_path / "cloud.csv.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", CLEAN)
    assert_array_equal(read(path).position, POINTS)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(InputError, match="2 files"):
        read(path)


def test_a_first_row_of_0_1_2_is_a_header_only_above_measurements(load):
    counted, measured = np.arange(70).reshape(10, 7), np.arange(30).reshape(10, 3) + 0.5
    text = pd.DataFrame(counted).to_csv(sep=" ", index=False, header=False)
    assert_array_equal(load(text, "a.xyz").position, counted[:, :3])
    text = pd.DataFrame(measured).to_csv(sep=" ", index=False)
    assert_array_equal(load(text, "a.xyz").position, measured)


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("a.pcd", "FIELDS x y z\nSIZE 8 8 8\nTYPE F F F\nWIDTH {0}\nPOINTS {0}\nDATA ascii\n"),
        (
            "a.ply",
            "ply\nformat ascii 1.0\nelement vertex {}\n"
            "property double x\nproperty double y\nproperty double z\nend_header\n",
        ),
    ],
)
def test_rows_beyond_a_header_s_count_are_not_dropped(load, name, header):
    assert_array_equal(load(header.format(3) + f"\n{SPACED}\n", name).position, POINTS)
    with pytest.raises(InputError, match="declares 2 points, but it holds 3"):
        load(header.format(2) + SPACED, name)


def test_what_is_printed_counts_where_a_header_declares_too_narrow_a_type(load):
    header = "ply\nformat ascii 1.0\nelement vertex 2002\nproperty float x\nproperty float y\n"
    header += "property uchar label\nproperty uchar red\nend_header\n"
    cloud = load(header + "0 0 1 2\n" * 2000 + "7 5000000.01 300 2\n7 5000000.02 1 2\n", "a.ply")
    assert_array_equal(cloud.position[-2:, 1], [5000000.01, 5000000.02])
    assert (cloud.label[-2], cloud.red.dtype) == (300, np.uint8)


def test_cloudcompare_header_and_count(load):
    cloud = load("//X;Y;Z;Roughness(0.01)\n2\n1;2;3;0.5\n4;5;6;0.25\n", "cloud.txt")
    assert_array_equal(cloud.position, [[1, 2, 3], [4, 5, 6]])
    assert_array_equal(cloud["Roughness(0.01)"], [0.5, 0.25])


@pytest.mark.parametrize("counts", [("", ""), ("2\n", ""), ("1\n", "1\n")])
def test_pts_with_and_without_count_lines(load, counts):
    cloud = load(prefixed(counts, "1 2 3 -9 10 20 30\n4 5 6 -8 40 50 60"), "scan.pts")
    assert_array_equal(cloud.position, [[1, 2, 3], [4, 5, 6]])
    assert_array_equal(cloud.column_3, [-9, -8])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "7.5,8", "line 5: 2 values"),
        (CLEAN.replace("3.25", "3.25,9"), "line 3: 4 values"),
        ("1.5,2.5\n" + ROWS, "line 1: 2 values"),
        (CLEAN.replace("3.25", "about 3"), "line 3: 'about 3'"),
        (CLEAN.replace("2000.5", "#DIV/0!"), "line 3: '#DIV/0!'"),
        (ROWS.replace("1000.5", "#REF!"), "line 1: '#REF!'"),
        ('x,y,z\n"1,000",2,3\n950,5,6\n', "line 2: '1,000'"),
        ("x\ty\tz\n1,000\t2\t3\n950\t5\t6\n", "line 2: '1,000'"),
        (CLEAN.replace(".", ","), "header names 3 columns"),
        ("4\n" + SPACED, "announces 4 points, but holds 3"),
        ("name,x,y,z\n" + prefixed(["a,", "b,", "Total,"]), "summary"),
        ("ncols 3\nnrows 3\n" + SPACED, "raster"),
        ("x,y,z\n", "no points"),
        ('x,y,z,name\n1,2,3,a\n4,5,6,"b\n7,8,9,c\n', "line 3: a quote is never closed"),
        ('x,y,z,name\n1,2,3,"a\nb"\n# note\n4,five,6,c\n', "line 5: 'five'"),
        ("", "no points"),
        ("\0\1\2\3", "not text"),
    ],
)
def test_malformed_text_is_named_with_its_line(load, text, cause):
    with pytest.raises(InputError, match=f"cloud.csv.*{cause}"):
        load(text)


@pytest.mark.parametrize("gap", ["", "NA", "nan", "#N/A"])
def test_a_missing_coordinate_keeps_its_row(load, gap):
    for text in (CLEAN, ROWS):
        assert_array_equal(load(text.replace("1000.5", gap)).position[:, 0], [np.nan, 2000.5, 3.5])


def test_columns_keep_their_values(load):
    cloud = load(
        "x,y,z,id,big,huge,n,n\n1,2,3,007,9007199254740993,99999999999999999999,1,\n4,5,6,010,1,2,2,5\n"
    )
    assert cloud["id"].values.tolist() == ["007", "010"]
    assert cloud["big"].values.tolist() == [9007199254740993, 1]
    assert cloud["huge"].values.tolist() == ["99999999999999999999", "2"]
    assert_array_equal(cloud["n_2"], [np.nan, 5])


@pytest.mark.parametrize("number", [2**53 + 1, -(2**53) - 1])
def test_large_integers_beside_gaps_keep_their_digits(load, number):
    assert load(f"x,y,z,id\n1,2,3,{number}\n4,5,6,\n")["id"].values.tolist() == [str(number), ""]


def test_types_are_settled_by_the_whole_file(load, monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_BYTES", 200)
    rows = [f"{i},{i},0,{i},1.50" for i in range(100)] + ["0.5,0,0,0.25,CP1"]
    cloud = load("x,y,z,value,name\n" + "\n".join(rows))
    assert cloud.position[-1, 0] == 0.5
    assert_array_equal(cloud["value"], [*range(100), 0.25])
    assert cloud["name"].values.tolist() == ["1.50"] * 100 + ["CP1"]
    with pytest.raises(InputError, match="line 103: 2 values"):
        load("x,y,z,value,name\n" + "\n".join([*rows, "1,2"]))


@given(
    names=st.lists(
        st.text('ab ,;"\né😀≊\u0a0a', max_size=6).map(lambda t: f"p{t}q"), min_size=3, max_size=40
    ),
    separator=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    block=st.integers(300, 800),
    encoding=st.sampled_from(["utf-8", "utf-16"]),
)
def test_parts_of_any_size_give_what_pandas_wrote(
    tmp_path, monkeypatch, names, separator, line_end, block, encoding
):
    monkeypatch.setattr(stream, "BLOCK_BYTES", block)
    points = np.random.default_rng(block).normal(5e6, 100, (len(names), 3))
    frame = pd.DataFrame(points, columns=list("xyz")).assign(name=names)
    path = tmp_path / "cloud.csv"
    decimal = "," if separator == ";" else "."
    frame.to_csv(path, sep=separator, lineterminator=line_end, decimal=decimal, encoding=encoding)
    parts = pickle.loads(pickle.dumps(open_inputs(path).parts(5)))
    batches = [batch for part in parts for batch in part.batches(4)]
    assert_array_equal(np.concatenate([batch.position for batch in batches]), points)
    assert np.concatenate([batch.columns["name"] for batch in batches]).tolist() == names


def test_a_late_windows_1252_name_does_not_depend_on_the_first_block(load, monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_BYTES", 200)
    cloud = load(("x,y,z,name\n" + "1,2,3,oak\n" * 100 + "1,2,3,Föhre €\n").encode("cp1252"))
    assert cloud["name"].values[-1] == "Föhre €"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", lambda: CLEAN + "1" * 9_000_000, "over 4 MB long"),
        ("a.csv", lambda: "1," * 100_000, "over 65,536 columns"),
        ("a.csv", lambda: CLEAN + "1" * 300_000 + "x,2,3\n", "line 5"),
        ("a.pts", lambda: f"{10**18}\n{SPACED}", "announces"),
        ("a.csv.gz", lambda: gzip.compress(CLEAN.encode() * 99 + b"\n" * 30_000_000), "unpacks"),
    ],
)
def test_text_beyond_the_limits_is_refused(load, name, content, cause):
    with pytest.raises(InputError, match=cause):
        load(content(), name)


@pytest.mark.parametrize("seed", range(4))
def test_mutated_text_is_read_alike_in_one_pass_and_two_or_is_refused(load, tmp_path, seed):
    rng = random.Random(seed)
    forms = [form if isinstance(form, bytes) else form.encode() for form in SAME_AS_CLEAN.values()]
    insertions = [b"9" * 5000, b"1e999", b"\xff\xfe", *(bytes([c]) for c in b'"\r\n\0,; \t#-.')]
    for _ in range(100):
        mutant = bytearray(rng.choice(forms)[-500:])
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(mutant))
            mutant[at : at + rng.randrange(3)] = rng.choice([*insertions, rng.randbytes(1), b""])
        with contextlib.suppress(InputError):
            position = load(bytes(mutant)).position
            (part,) = open_inputs(tmp_path / "cloud.csv").parts(1000)
            assert_array_equal(next(part.batches(1000)).position, position)
