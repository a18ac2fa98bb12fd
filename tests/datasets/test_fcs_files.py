"""FCS files as instruments write them, byte by byte."""

import numpy as np
import pandas as pd
import pytest

from ntsc import read_fcs

EVENTS = np.array([[1, 200, 3000], [4, 500, 60000]])
SPILL = np.array([[1, 0.4], [0.1, 1]])
TRUE = np.array([[100.0, 5], [10, 50]])


def fcs(data=None, names=("FL1-A", "FL2-A", "FL3-A"), delimiter="/", **keywords):
    """One data set of two events, in 2,048 bytes."""
    data = EVENTS.astype("<f4").tobytes() if data is None else data
    words = {"BYTEORD": "1,2,3,4", "DATATYPE": "F", "NEXTDATA": 0, "PAR": len(names), "TOT": 2}
    for n, name in enumerate(names, 1):
        words |= {f"P{n}S": "", f"P{n}N": name, f"P{n}B": 32, f"P{n}E": "0,0", f"P{n}R": 65536}
    words |= {"BEGINDATA": 1024, "ENDDATA": 1023 + len(data)} | keywords
    fields = (
        text for key, value in words.items() for text in (f"${key}", str(value).replace(delimiter, 2 * delimiter))
    )
    text = delimiter + delimiter.join(fields) + delimiter
    header = "FCS3.2    " + "".join(f"{n:>8}" for n in (58, 57 + len(text), 1024, 1023 + len(data), 0, 0))
    return ((header + text).encode().ljust(1024) + data).ljust(2048)


@pytest.fixture
def read(tmp_path):
    def read(*contents, suffix=".fcs", **options):
        for number, content in enumerate(contents):
            (tmp_path / f"{number}{suffix}").write_bytes(content)
        return read_fcs(tmp_path, **options)

    return read


@pytest.mark.parametrize("delimiter", ["/", "|", "\\", "\f", "*", "!"])
def test_empty_values_and_escaped_delimiters_shift_no_name(read, tmp_path, delimiter):
    content = fcs(delimiter=delimiter, P2S="CD3/CD19", P3S="CD8", COM=f"ends in {delimiter}", SRC="")
    adata = read(content)
    assert list(adata.var_names) == ["FL1-A", "CD3/CD19", "CD8"]
    np.testing.assert_array_equal(adata.X, EVENTS)
    assert (tmp_path / "0.fcs").read_bytes() == content


@pytest.mark.parametrize(("order", "keyword"), [("little", "1,2,3,4"), ("big", "4,3,2,1")])
@pytest.mark.parametrize("widths", [(3, 3, 3), (1, 2, 3), (4, 8, 2)])
def test_integers_of_any_width(read, order, keyword, widths):
    data = b"".join(
        int(value).to_bytes(width, order) for row in EVENTS for value, width in zip(row, widths, strict=True)
    )
    bits = {f"P{n}B": 8 * width for n, width in enumerate(widths, 1)}
    np.testing.assert_array_equal(read(fcs(data, DATATYPE="I", BYTEORD=keyword, **bits)).X, EVENTS)


def test_each_channel_has_its_own_type_range_and_amplifier(read):
    data = np.array([(1000 + 2**20, 0.5, 512), (7, -2, 0)], "<u4,<f8,<u2").tobytes()
    types = {"P1DATATYPE": "I", "P2DATATYPE": "D", "P2B": 64, "P3DATATYPE": "I", "P3B": 16}
    adata = read(fcs(data, **types, P2G=2, P3E="4,1", P3R=1024))
    np.testing.assert_allclose(adata.X, [[1000, 0.25, 100], [7, -1, 1]])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"TOT": 1}, "TOT declares 1 events, and it holds 2"),
        ({"TOT": 10**12}, "TOT declares"),
        ({"PAR": 2, "TOT": 3}, "PAR declares 2 channels, and 3"),
        ({"BEGINDATA": 1028, "ENDDATA": 1051}, "differ on where"),
        ({"DATATYPE": "A"}, "type A"),
        ({"BYTEORD": "3,4,1,2"}, "order 3,4,1,2"),
        ({"MODE": "U"}, "histograms"),
    ],
)
def test_what_cannot_be_read_is_named(read, keywords, message):
    with pytest.raises(ValueError, match=rf"'0\.fcs'.*{message}"):
        read(fcs(**keywords))


def test_data_sets(read):
    content = b"".join(fcs((EVENTS * n).astype("<f4").tobytes(), NEXTDATA=2048 * (n < 3)) for n in (1, 2, 3))
    with pytest.warns(UserWarning, match="several data sets"):
        np.testing.assert_array_equal(read(content).X, EVENTS)
    for number in range(3):
        np.testing.assert_array_equal(read(content, data_set=number).X, EVENTS * (number + 1))
    with pytest.raises(ValueError, match="its last is 2"):
        read(content, data_set=3)


@pytest.mark.parametrize(
    ("channel", "description", "kind"),
    [
        ("Time", "Elapsed (102.40 sec.)", "time"),
        ("P9", "Time (51.20 sec.)", "time"),
        ("HDR-CE", "", "event"),
        ("Event_length", "Pushes", "event"),
        ("B1-W", "CD3", "event"),
        ("FL1-Width", "CD3", "event"),
        ("Trigger Pulse Width", "", "event"),
        ("DAPI-A", "CD4", "marker"),
        ("R1-A", "Bcl-w", "marker"),
    ],
)
def test_both_of_a_channels_names_tell_its_kind(read, channel, description, kind):
    adata = read(fcs(names=(channel, "B1-A", "B2-A"), P1S=description, P2S="CD3"))
    assert adata.var["kind"].tolist() == [kind, "marker", "marker"]
    assert adata.var_names[1] == "CD3"


def two_dyes(values, names=("B1-A", "B2-A"), **keywords):
    return fcs(values.astype("<f4").tobytes(), names, P1S="CD3", **keywords)


@pytest.mark.parametrize("form", ["FJComp-{}", "Comp-{}", "<{}>"])
def test_compensated_exports_are_neither_mixed_with_raw_files_nor_compensated_twice(read, form):
    spill = "2,B1-A,B2-A,1,0.4,0.1,1"
    files = (
        two_dyes(TRUE, [form.format(name) for name in ("B1-A", "B2-A")], SPILL=spill),
        two_dyes(TRUE @ SPILL, SPILL=spill),
    )
    assert read(files[0]).uns["fcs"]["compensated"]
    with pytest.raises(ValueError, match=r"'0\.fcs' is compensated and '1\.fcs' is not"):
        read(*files)
    np.testing.assert_allclose(read(*files, compensate=True).X, np.tile(TRUE, (2, 1)), rtol=1e-5)


def test_the_raw_copy_of_a_compensated_channel_is_not_modelled(read):
    adata = read(fcs(names=("B1-A", "FJComp-B1-A", "Time"), P1S="CD3", P2S="CD3"))
    assert adata.var["use_for_model"].to_dict() == {"CD3 (B1-A)": False, "CD3": True, "Time": False}


def test_a_spillover_matrix_of_ones_own(read, tmp_path):
    content = two_dyes(TRUE @ SPILL, SPILL="2,B1-A,B2-A,1,0,0,1")
    (tmp_path / "spill.csv").write_text(";B1-A :: CD3;B2-A\nB2-A;10;100\nB1-A :: CD3;100;40\n")
    for matrix in tmp_path / "spill.csv", pd.DataFrame(SPILL, columns=["CD3", "B2-A"]):
        np.testing.assert_allclose(read(content, spillover=matrix).X, TRUE, rtol=1e-5)
    for values, columns, message in [
        (SPILL, ["CD3", "B3-A"], "Did you mean 'B.-A'"),
        (np.linalg.inv(SPILL), ["CD3", "B2-A"], "its inverse"),
        (np.ones((2, 2)), ["CD3", "B2-A"], "cannot be inverted"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(content, spillover=pd.DataFrame(values, columns=columns))


def test_a_cofactor_for_each_channel(read):
    content = fcs(names=("Time", "B1-A", "B2-A"), P2S="CD3")
    adata = read(content, cofactor={"CD3": 150, "B2-A": 6000})
    np.testing.assert_allclose(adata.X, np.c_[EVENTS[:, 0], np.arcsinh(EVENTS[:, 1:] / [150, 6000])], rtol=1e-6)
    np.testing.assert_array_equal(adata.var["cofactor"], [np.nan, 150, 6000])
    for cofactor, message in [({"B1-A": 5}, "lacks 'B2-A'"), ({"cd3": 5}, "mean 'CD3'"), ({"CD3": 0}, "positive")]:
        with pytest.raises(ValueError, match=message):
            read(content, cofactor=cofactor)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("file", "data_set", "n_events", "markers"),
    [
        ("coulter.lmd", None, 18110, ["FL1 Log", "FL2 Log", "FL1 Lin", "FL2 Lin", "FL3 Lin", "FL3 Log"]),
        ("coulter.lmd", 1, 18110, ["FL1", "FL2", "FL3", "FL4", "FL5"]),
        ("cytek_24_bit.fcs", None, 23126, ["FL1", "FL2", "FL3", "FL4 red", "FL5 red"]),
        ("facscalibur_empty_names.fcs", None, 10000, ["FL1-H", "FL2-H", "FL3-H", "FL1-A", "FL4-H"]),
        ("facscalibur_time.fcs", None, 13367, ["CD4 FITC", "CD8 B PE", "CD3 PerCP", "FL2-A", "CD8 APC"]),
    ],
)
def test_real_instruments(data_dir, file, data_set, n_events, markers):
    adata = read_fcs(data_dir / "fcs_instruments" / file, data_set=data_set)
    assert adata.shape == (n_events, 8)
    assert list(adata.var_names[adata.var["use_for_model"]]) == markers
