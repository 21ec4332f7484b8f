import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from astropy.table import Table
from astropy.time import Time
from hypothesis import given
from hypothesis import strategies as st

from simgen import InputError
from simgen.io.readers.epochs import read_epochs
from simgen.io.tables.reading import read_table
from simgen.io.tables.writing import check_table_output, table_writer, write_table

FORMATS = ["csv", "ecsv", "fits", "parquet", "h5"]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="té st.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        "name,flux\na 1,1.5\nb,-2000.25\n",
        "\ufeffName,FLUX\r\na 1,1.5\r\nb,-2000.25",
        "name,flux\ra 1,1.5\rb,-2000.25\r",
        "name;flux\na 1;1,5\nb;-2.000,25\n",
        "name;flux\n-;-\na 1;1,5\nb;-2\u00a0000,25\n",
        "sep=;\nname;flux\na 1;1,5\nb;-2000,25\n",
        'name,flux\na 1,"1.5"\nb,"-2,000.25"\n',
        "name\tflux\na 1\t1.5\nb\t\u22122000.25\n",
        "name | flux\n-----|-----\na 1 | 1.5\nb | -2.00025D+03\n",
        '# name  flux\n"a 1"   1.5\n  b  -2000.25\n',
        'name, flux\n"a 1", "1.5"\nb, -2000.25\n',
        "Survey, second release\n\nname,flux\n\na 1,1.5\n,\nb,-2000.25\n,\n",
        "Survey,,\n,,\nname,flux,\na 1,1.5,\nb,-2000.25,\n",
        "# made in 2020\nname,flux\na 1,1.5\n#c,3\nname,flux\nb,-2000.25\n",
        'name,flux,note\na 1,1.5\nb,-2000.25,"two\nlines; here"\n',
        "name,Flux (mJy)\na 1,1500\nb,-2000250\n",
        "name,flux_mJy\na 1,1500\nb,-2000250\n",
        "name,flux\n--,mJy/beam\na 1,1500\nb,-2000250\n",
    ],
)
def test_text_as_people_save_it(saved, text):
    table = read_table(saved(text))
    assert table.ids(table.find("name")).tolist() == ["a 1", "b"]
    assert table.numbers(table.find("flux"), "Jy").tolist() == [1.5, -2000.25]


def test_compressed_text(saved):
    assert read_table(saved(gzip.compress(b"x,y\n1,2\n"), "a.csv.gz")).numbers("y") == [2]


def test_marks_for_missing_values_are_not_zero(saved):
    values = read_table(saved("n,x\na,\nb,N/A\nc,--\nd,NULL\ne,0\n")).numbers("x")
    np.testing.assert_array_equal(values, [np.nan] * 4 + [0])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12", "7"], [12, 7]),
        (["12.0", "7.0"], [12, 7]),
        (["007", "7"], ["007", "7"]),
        ([str(2**53 + 1), str(2**53)], [2**53 + 1, 2**53]),
        ([str(2**63 + 1), "1"], [str(2**63 + 1), "1"]),
        (["1.10", "1.1"], ["1.10", "1.1"]),
        (["NA", ""], ["NA", ""]),
    ],
)
def test_ids_lose_nothing(saved, cells, expected):
    table = read_table(saved("id,x\n" + "".join(f"{cell},1\n" for cell in cells)))
    assert table.ids("id").tolist() == expected


@pytest.mark.parametrize(
    "cell",
    [
        "2018-09-25 18:00:00",
        "2018-09-25T18:00:00.000Z",
        "2018-09-25T20:00:00+02:00",
        "25/09/2018 18:00",
        "9/25/18 6:00 PM",
        "25.09.2018 18:00",
        "25-Sep-2018 18:00:00",
        '"September 25, 2018 18:00"',
        "2018/09/25/18:00:00",
        "58386.75",
        "2458387.25",
    ],
)
def test_spellings_of_a_time(saved, cell):
    mjd = read_table(saved(f"n,date\na,{cell}\n")).mjd("date")
    assert mjd == pytest.approx([Time("2018-09-25 18:00").mjd], abs=1e-9)


def test_date_and_time_in_two_columns(saved):
    assert read_table(saved("date,time\n2018-09-25,18:00\n")).mjd("date") == [58386.75]


@pytest.mark.parametrize(
    ("cell", "option", "value", "mjd"),
    [
        ("05/09/2018", "date_order", "dmy", 58366),
        ("05/09/2018", "date_order", "mdy", 58247),
        ("43348", "time_format", "spreadsheet", 58366),
        ("1536105600", "time_format", "unix", 58366),
    ],
)
def test_ambiguous_times_name_the_option_that_settles_them(saved, cell, option, value, mjd):
    table = read_table(saved(f"n,date\na,{cell}\n"))
    with pytest.raises(InputError, match=option):
        table.mjd("date")
    assert table.mjd("date", **{option: value}) == [mjd]


@pytest.mark.parametrize(
    ("text", "method", "message"),
    [
        ("n,x\na,1\nb,oops\n", "numbers", "column 'x', row 2 .*'oops' is not a number"),
        ('n,x\na,"1,234"\n', "numbers", "decimal mark or a thousands"),
        ("n\tx\n0.5\t1,234\n", "numbers", "decimal mark or a thousands"),
        ("n;x\n0,5;1.234\n", "numbers", "decimal mark or a thousands"),
        ("n,x\na,1\nb,2,3\nc,4\n", "numbers", "line 3: 3 values under 2"),
        ("n,x\na,1.23457E+17\n", "ids", "rounded"),
        ("n,x\n1,25/09/2018\n2,09/26/2018\n", "mjd", "'09/26/2018' is not a date"),
        ("n,x\n1,2018-25-09\n", "mjd", "is not a date"),
        ("n,x\n1,September 2018\n", "mjd", "is not a date"),
        ("n,x\n1,maybe\n", "flags", "neither true nor false"),
        ("", "numbers", "is empty"),
        (b"n,x\0\0\x01", "numbers", "is not text"),
        (b"PAR1 cut short", "numbers", "damaged"),
    ],
)
def test_refusals(saved, text, method, message):
    with pytest.raises(InputError, match=message):
        getattr(read_table(saved(text)), method)("x")


def test_sexagesimal_positions(saved):
    table = read_table(saved("ra,dec\n10:00:04.9,-00:30:36\n"))
    assert table.degrees("ra", hours=True) == pytest.approx([150.0204167])
    assert table.degrees("dec") == pytest.approx([-0.51])


@given(st.text('ab1.,;\t "#\n\r-/:é', max_size=60))
def test_any_text_gives_a_table_or_a_clear_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.encode())
    for method in ("numbers", "ids", "mjd", "degrees"):
        try:
            table = read_table(path)
            assert len(getattr(table, method)(table.names[0])) == len(table)
        except InputError as error:
            assert "any.csv" in str(error)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ecsv", {}),
        ("a.fits", {}),
        ("a.xml", {"format": "votable"}),
        ("a.parquet", {}),
        ("a.hdf5", {"path": "data", "serialize_meta": True}),
    ],
)
def test_what_astropy_writes_is_read_with_its_units(tmp_path, name, options):
    Table({"id": ["01", "b c"], "S": [1.0, 2.5]}, units={"S": "mJy"}).write(
        tmp_path / name, **options
    )
    table = read_table(tmp_path / name)
    assert table.ids("id").tolist() == ["01", "b c"]
    assert table.numbers(table.find("s"), "Jy").tolist() == [0.001, 0.0025]


ROWS = {
    "source_id": np.array(["007", "=1+1", 'é, "x"', "'-a", "#4"]),
    "group": np.array([2**62 + 1, 1, 2, 3, -4]),
    "max_flux": np.array([0.1, np.nan, 3, 1e-300, -np.inf]),
    "kept": np.array([True, False, True, True, False]),
}


@pytest.mark.parametrize("extension", FORMATS)
def test_blocks_read_back_unchanged(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    with table_writer(path, meta={"seed": 3, "note": "é'" * 60}) as append:
        for part in (slice(0), slice(1), slice(1, None)):
            append(
                pd.DataFrame(ROWS)[part] if part.start else {k: v[part] for k, v in ROWS.items()}
            )
    table = read_table(path)
    for name, read in zip(ROWS, (table.ids, table.ids, table.numbers, table.flags), strict=True):
        np.testing.assert_array_equal(read(name), ROWS[name])
    if extension != "csv":
        assert (table.unit("max_flux"), table.meta["note"]) == ("Jy", "é'" * 60)


@pytest.mark.parametrize("extension", ["ecsv", "fits"])
def test_astropy_reads_what_is_written(tmp_path, extension):
    write_table(ROWS, tmp_path / f"a.{extension}")
    table = Table.read(tmp_path / f"a.{extension}")
    assert list(table["source_id"][::2]) == list(ROWS["source_id"][::2])
    assert list(table["kept"]) == list(ROWS["kept"])
    assert table["max_flux"].unit == "Jy"


@pytest.mark.parametrize("extension", ["vot", "mrt"])
def test_a_journal_s_table_reads_back(tmp_path, extension):
    rows = {"source_id": ["J1", "J2 b"], "flux": [1.25e-7, np.nan], "kept": [True, False]}
    with table_writer(path := tmp_path / f"a.{extension}") as append:
        append(rows)
        append(rows)
    table = read_table(path)
    assert table.text("source_id").tolist() == rows["source_id"] * 2
    assert table.flags("kept").tolist() == rows["kept"] * 2
    np.testing.assert_allclose(table.numbers("flux", "mJy"), [1.25e-4, np.nan] * 2)


@pytest.mark.parametrize("extension", [*FORMATS, "vot", "mrt"])
def test_integers_of_every_width_read_back(tmp_path, extension):
    rows = {kind: np.array([0, 127], kind) for kind in ("int8", "uint16", "uint32", "int64")}
    write_table(rows, path := tmp_path / f"a.{extension}")
    assert [read_table(path).numbers(kind).tolist() for kind in rows] == [[0, 127]] * 4


@pytest.mark.parametrize("extension", [*FORMATS, "vot", "mrt"])
def test_dates_read_back(tmp_path, extension):
    rows = pd.DataFrame({"date": pd.to_datetime(["2018-09-25 18:00", None]), "n": [1, 2]})
    write_table(rows, path := tmp_path / f"a.{extension}")
    np.testing.assert_array_equal(read_table(path).mjd("date"), [58386.75, np.nan])


def test_text_in_latex_stays_text(tmp_path):
    write_table({"source_id": [r"A&B \input{x}"], "max_flux": [0.5]}, tmp_path / "a.tex")
    text = (tmp_path / "a.tex").read_text()
    assert r"source\_id & max\_flux" in text
    assert r"A\&B \symbol{92}input\{x\} & 0.5" in text


@pytest.mark.parametrize("name", ["a.csv", "a.ecsv"])
def test_a_spreadsheet_gets_no_formula(tmp_path, name):
    write_table(ROWS, tmp_path / name)
    assert pd.read_csv(tmp_path / name, comment="#")["source_id"][1] == "'=1+1"


def test_a_failed_table_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="must end in"):
        check_table_output(tmp_path / "a.xlsx")
    with pytest.raises(KeyError), table_writer(tmp_path / "a.fits") as append:
        append(ROWS)
        append({})
    assert not list(tmp_path.iterdir())


def test_csv_loads_no_astropy(saved):
    code = (
        "import sys; from simgen import write_table; "
        "from simgen.io.tables.reading import read_table; t = read_table(sys.argv[1]); "
        "write_table({'flux': t.numbers('x (mJy)', 'Jy')}, sys.argv[1], overwrite=True); "
        "sys.exit('astropy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, saved("x (mJy)\n1\n")], check=True)


def test_a_damaged_database_of_visits_is_refused(tmp_path):
    (tmp_path / "visits.db").write_bytes(b"SQLite format 3\0" + bytes(range(200)))
    with pytest.raises(InputError, match="truncated or damaged"):
        read_epochs(tmp_path / "visits.db")


def test_epoch_tables(saved):
    assert read_epochs(saved("58000\n58001.5\n"))[0]["mjd"].tolist() == [58000, 58001.5]
    epochs, _ = read_epochs(saved("Date;RMS (mJy);exposure_min;rms_min\n2017-09-04;1,5;2;0,001\n"))
    assert epochs == {"mjd": [58000], "rms": [0.0015], "exposure": [120], "rms_min": [0.001]}
    with pytest.raises(InputError, match=r"row 2 .* rms must be a positive"):
        read_epochs(saved("mjd,rms\n58000,1\n58001,0\n"))
    with pytest.raises(InputError, match="MHz"):
        read_epochs(saved("mjd,frequency\n58000,150\n"))
