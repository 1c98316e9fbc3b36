import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daft_mcap as dm
from tests.support.s3_server import shared_s3

pytestmark = pytest.mark.filterwarnings("error::daft_mcap.McapWarning")

CSV = 'path,task,score\nep/a.mcap,"Pick, then place",0.5\nep/b.mcap,Öffne,2\n'
ROWS = [
    {"path": "ep/a.mcap", "task": "Pick, then place", "score": 0.5},
    {"path": "ep/b.mcap", "task": "Öffne", "score": 2.0},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    (tmp_path / "ep").mkdir()
    for name in "ab":
        (tmp_path / "ep" / f"{name}.mcap").touch()

    def read(content, name="m.csv"):
        if isinstance(content, pa.Table):
            pq.write_table(content, tmp_path / name)
        else:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        rows = dm.read_manifest(tmp_path / name).to_pylist()
        assert all(row["path"].startswith(f"{tmp_path}/") for row in rows)
        return [row | {"path": row["path"].removeprefix(f"{tmp_path}/")} for row in rows]

    return read


SAVED_AS = {
    "clean.csv": CSV,
    "mark.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "utf16_le_no_mark.csv": CSV.encode("utf-16-le"),
    "utf16_be_no_mark.jsonl": JSONL.encode("utf-16-be"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": "sep=;\npath;task;score\nep/a.mcap;Pick, then place;0,5\nep/b.mcap;Öffne;2",
    "tabs.tsv": "path\ttask\tscore\nep/a.mcap\tPick, then place\t0.5\nep/b.mcap\tÖffne\t2\n",
    "case.csv": CSV.replace("path,task,score", " Path , TASK,Score"),
    "empty_rows.csv": "\n" + CSV.replace("\n", "\n,,\n\n"),
    "title.csv": 'Episodes; the "good path",,\nMarch\n\n' + CSV,
    "spare_columns.csv": CSV.replace("\n", ",,\n"),
    "index.csv": ',path,task,score\n0,ep/a.mcap,"Pick, then place",0.5\n1,ep/b.mcap,Öffne,2\n',
    "spaces.csv": CSV.replace("p,", "p, ").replace("Pick, then", "Pick,\xa0then"),
    "windows_paths.csv": CSV.replace("ep/", ".\\ep\\"),
    "joined.csv": CSV + "\ufeff" + CSV.replace("ep/", "ep/../ep/"),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "fullwidth.csv": CSV.replace("0.5", "０．５"),
    "fenced.jsonl": f"```json\n{JSONL}```\n",
    "clean.jsonl": JSONL,
    "mark_crlf.jsonl": ("\n" + JSONL).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "case.jsonl": JSONL.replace('"path"', '"Path"', 1) + "{}\n",
    "array.json": json.dumps(ROWS, indent=2),
    "jsonl.txt": JSONL,
    "clean.parquet": pa.Table.from_pylist(ROWS),
    "case.parquet": pa.Table.from_pylist([*ROWS, {}]).rename_columns(["PATH", "Task", "score"]),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_manifest_reads_the_same_however_it_was_saved(read, name):
    assert read(SAVED_AS[name], name) == ROWS


def test_other_csv_columns_get_the_type_that_fits_every_cell(read):
    rows = read("path,task,ok,take,unit,gain,note\nep/a.mcap,1,TRUE,3,007,n/a,1\nep/b.mcap,,false,,12,1e-3,x\n")
    assert [list(row.values())[1:] for row in rows] == [
        ["1", True, 3, "007", None, "1"],
        [None, False, None, "12", 0.001, "x"],
    ]


@pytest.mark.parametrize("cell", ["-1,234.75", "-1.234,75", "−1\xa0234,75", "-1'234.75", "-1234,75"])
def test_a_number_may_have_marks_for_thousands_where_they_are_beyond_doubt(read, cell):
    assert [row["score"] for row in read(f"path;score\nep/a.mcap;{cell}\nep/b.mcap;2\n")] == [-1234.75, 2]


def test_the_windows_of_one_recording_are_an_episode_each(read):
    rows = read("path,Window Start,window_end\nep/a.mcap,0,5\nep/a.mcap,5,1970-01-01T00:00:01Z\n")
    assert [(row["start_time"], row["end_time"]) for row in rows] == [(0, 5), (5, 10**9)]


def test_times_are_exact_nanoseconds(read):
    exact = 1_735_689_600_123_456_789
    spellings = [exact, f'"{exact:,}"', "2025-01-01T00:00:00.123456789Z", "2025-01-01 01:00:00.123456789+01:00"]
    for spelling in spellings:
        (row,) = read(f"path,Start Time,end_time\nep/a.mcap,{spelling},\n")
        assert (row["start_time"], row["end_time"]) == (exact, None)
    stamps = pa.table({"path": ["ep/a.mcap"], "start_time": pa.array([exact], pa.timestamp("ns", "Asia/Tokyo"))})
    assert read(stamps, "m.parquet")[0]["start_time"] == exact
    stamps = pa.table({"path": ["ep/a.mcap"], "end_time": [datetime(2025, 1, 1, tzinfo=UTC)]})
    assert read(stamps, "m.parquet")[0]["end_time"] == exact // 10**9 * 10**9


def test_two_stretches_of_one_recording_are_two_episodes(read):
    assert len(read("path,start_time,end_time\nep/a.mcap,0,5\nep/a.mcap,5,9\nep/a.mcap,0,5\n")) == 2


def test_a_repeat_that_disagrees_is_named_by_both_lines(read):
    with pytest.warns(dm.McapWarning, match="line 4 repeats the episode of line 2 with another task"):
        assert read(CSV + "ep/a.mcap,Wave,0.5\n") == ROWS


def test_a_missing_recording_is_named_by_its_line(read):
    with pytest.warns(dm.McapWarning, match=r"line 4: there is no file at .*run3"):
        read(CSV + "run3,,7\nep/x_{0..1}.mcap,,1\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", "Title\n\n" + CSV + ",Wave,1\n", "line 6: the row has no path"),
        ("m.csv", 'path,task\nep/a.mcap,"two\nlines"\nep/b.mcap,Pick, place\n', "line 4: 'place' is past the header"),
        ("m.csv", 'path,task\nep/a.mcap,"Pick\nep/b.mcap,Place\n', "line 2: a quote is never closed"),
        ("m.csv", "path,task,\nep/a.mcap,Pick, place\n", "line 2: 'place' is in a column with no name"),
        ("m.csv", "path,Path\na,b\n", "line 1: the column 'path' is there twice"),
        ("m.csv", "file,task\na,b\n", "no header names a column path; the file begins 'file,task'"),
        ("m.csv", "path,task\n", "has no episodes"),
        ("m.csv", CSV.encode("cp1252"), "line 3: the text is not UTF-8"),
        ("m.csv", "path,start_time\nep/a.mcap,1.73569E+18\n", "line 2: start_time .* spreadsheet"),
        ("m.csv", "path,start_time\nep/a.mcap,12.5\n", "line 2: start_time .* whole nanoseconds"),
        ("m.csv", "path,end_time\nep/a.mcap,2025-01-01 12:00\n", "line 2: end_time .* no time zone"),
        ("m.csv", "path,start_time,end_time\nep/a.mcap,5,5\n", r"line 2: end_time \(5\) is not after"),
        ("m.csv", CSV + "ep/c.mcap,Wave,about 3\n", "line 4: score is 'about 3', but the column's other cells are n"),
        ("m.csv", CSV.replace("0.5", "#DIV/0!"), "line 2: score is '#DIV/0!'"),
        ("m.csv", CSV.replace("0.5", "0.5.1"), "line 2: score is '0.5.1'"),
        ("m.csv", "path,ok\na,true\nb,ture\nc,false\n", "line 3: ok is 'ture'"),
        ("m.csv", "path;takes\na;3\nb;1.200\n", "line 3: takes is '1.200', which may be thousands or a fraction"),
        ("m.csv", 'path,takes\na,"1,200"\n', "line 2: takes is '1,200', which may be thousands or a fraction"),
        ("m.csv", "path,at\na,1735689600123456789\nb,1.73569E+18\n", "line 3: at is '1.73569E.18'.* rounded"),
        ("m.csv", CSV + "Grand total:,,\n", "line 4: the path is 'Grand total:': this is a row of totals"),
        ("m.csv", CSV + "Yhteensä,,2.5\n", "line 4: the path is 'Yhteensä': this is a row of totals"),
        ("m.csv", "", "is empty"),
        ("m.jsonl", '{"path": "a", "score": "high"}\n' + JSONL, "line 1: score is 'high'"),
        ("m.xlsx", b"PK\x03\x04", "Save the sheet as CSV"),
        ("m.jsonl", JSONL + '{"path": "ep/c.mcap"\n', "line 3: this is not JSON"),
        ("m.jsonl", JSONL + '\n"ep/c.mcap"\n', "line 4: this is not an object"),
        ("m.jsonl", JSONL + '{"path": 7}\n', "line 3: the row has the path 7"),
        ("m.jsonl", JSONL + '{"path": "a", "path": "b"}\n', "line 3: the column 'path' is there twice"),
        ("m.jsonl", JSONL + '{"path": "a", "score": "high"}\n', "line 3: score is 'high'"),
        ("m.jsonl", JSONL + '{"path": "a", "task": ["x"]}\n', "line 3: task must be text"),
        ("m.parquet", pa.table({"path": ["ep/a.mcap", None], "task": ["a", "b"]}), "row 2: the row has no path"),
        ("m.parquet", pa.table({"file": ["a"]}), r"no column named path, only \['file'\]"),
        ("m.parquet", b"PAR1 cut short", "Parquet file cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_manifest_names_the_line_and_the_cause(read, name, content, message):
    with pytest.raises(dm.McapError, match=f"{name}: .*{message}"):
        read(content, name)


def test_paths_in_a_remote_manifest_start_at_its_folder():
    s3 = shared_s3()
    bucket = s3.new_bucket()
    s3.put(f"{bucket}/lists/m.csv", b"path\n../ep/a.mcap\nb.mcap\ns3://other/c.mcap\n")
    paths = dm.read_manifest(f"{bucket}/lists/m.csv", s3.io_config()).to_pydict()["path"]
    assert paths == [f"{bucket}/ep/a.mcap", f"{bucket}/lists/b.mcap", "s3://other/c.mcap"]


def test_padded_names_may_outgrow_their_padding(read):
    takes = ["08", "09", "10", "11", "100"]
    rows = read("path,take,start_time\n" + "".join(f"ep/a.mcap,{take},{int(take)}\n" for take in takes))
    assert [row["take"] for row in rows] == takes
