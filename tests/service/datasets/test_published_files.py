"""Files as they are really published, each read as a body and as a data set."""

import csv
import io
import json
import random
import secrets
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from betahat.formats import ReadLimits, ReadOptions, read
from betahat_models.core.declared import unknown_option
from betahat_models.core.errors import BetahatError
from betahat_models.tables import cell_text

COUNT = 200
_CHOOSE = random.Random(0).choice


@pytest.fixture(params=["body", "data set"])
def opened(request, call):
    """Reads a file, and gives its names, its rows as text, and the codes of its warnings."""

    def opened(file, **options):
        file = file.encode() if isinstance(file, str) else file
        if request.param == "body":
            table = read(file, ReadOptions(**options), ReadLimits())
            columns = {name: table.column(at).verbatim() for at, name in enumerate(table.names)}
            codes = {notice.code for notice in table.notices}
        else:
            dataset = call.upload(file, **options)
            columns = pq.read_table(io.BytesIO(call.download(dataset))).to_pydict()
            codes = {warning["code"] for warning in dataset["warnings"]}
        return list(columns), texts(zip(*columns.values(), strict=True)), codes

    return opened


def texts(rows):
    return [["" if cell is None else cell_text(cell).strip() for cell in row] for row in rows]


def lines(rows, sign=","):
    return "".join(sign.join(row) + "\n" for row in texts(rows))


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("form", ["csv", "zip", "workbook"])
@pytest.mark.parametrize(("years", "step"), [(3, 1), (60, 1), (60, 17)], ids=["few years", "many", "mostly gaps"])
def test_details_above_a_header_of_years_are_skipped(opened, form, years, step):
    names = ["Country Name", "Country Code", "Indicator Name", *map(str, range(1960, 1960 + years))]
    rows = [
        [f"Land, {row}", f"L{row}", "Thing", *(None if (row + at) % step else row + at + 0.5 for at in range(years))]
        for row in range(30)
    ]
    sheet = [["Data Source", "Indicators"], [], ["Last Updated Date", "2022-12-22"], [], names, *rows]
    file = "\ufeff" + "".join("".join(f'"{cell}",' for cell in row) + "\r\n" for row in texts(sheet))
    if form != "csv":
        file = zipped({"Metadata_Country.csv": "a,b\n", "API_1.csv": file}) if form == "zip" else workbook(sheet)
    assert opened(file) == (names, texts(rows), {"rows_skipped", "header_guessed"})


@pytest.mark.parametrize(
    "top", ["Year,2020\nRows,80\n", "# made by\n# a, b, c, d, e, f, g, h\n"], ids=["short", "long"]
)
def test_rows_of_another_width_may_stand_right_above_the_header(opened, top):
    rows = [[f"L{row}", row + 0.5, row] for row in range(COUNT)]
    assert opened(top + lines([["c", "u", "v"], *rows])) == (["c", "u", "v"], texts(rows), {"rows_skipped"})


@pytest.mark.parametrize("cells", [["Ann Lee", "Bob Ray", "Cy  Young"], ["21 Main St", "7 Mill Rd"]], ids=len)
def test_a_lone_column_of_words_is_not_parted_at_its_spaces(opened, cells):
    rows = [[cell] for cell in cells * 20]
    assert opened(lines([["text"], *rows])) == (["text"], rows, set())


def test_a_first_column_may_line_up_to_the_right_and_hold_commas(opened):
    frame = pd.DataFrame({"city": ["San Luis, Obispo", "Rome, Lazio"] * 30, "n": range(60), "sum": "1,500,000"})
    assert opened(frame.to_string(index=False)) == (list(frame), texts(frame.to_numpy().tolist()), set())


def test_a_last_line_of_unusual_spaces_is_blank(opened):
    assert len(opened("a,b\n" + "1,2\n" * 33_000 + "\u2003\n")[1]) == 33_000


def test_a_zip_file_of_two_tables_is_refused_with_their_names(opened):
    with pytest.raises(BetahatError, match=r'"train\.csv", "test\.csv"'):
        opened(zipped({"train.csv": "a\n1\n", "test.csv": "a\n2\n"}))


@pytest.mark.parametrize(
    "periods",
    [
        "2019 2018 2017 2016",
        "1990 2000 2005 2010",
        "2020-12 2020-11 2020-10 2020-09",
        "2018 2019 2020 2021*",
        "2019 2021 2020 1799",
    ],
    ids=str,
)
def test_periods_are_names_in_either_order(opened, periods):
    names = ["unit,geo\\time", *periods.split()]
    rows = [[f"PC,R{row}", row + 0.5, ":" if row % 7 == 0 else 1.5, 2.5, 3.5] for row in range(COUNT)]
    found, cells, codes = opened(lines([names, *rows], " \t"))
    assert (found, [row[:2] for row in cells]) == (names, texts(row[:2] for row in rows))
    assert "header_guessed" in codes


@pytest.mark.parametrize("above", [[], [["name", "born", "died"]]], ids=["no header", "a header"])
def test_columns_of_years_keep_their_first_row(opened, above):
    rows = [[f"n{row}", 1900 + row % 50, 1980 + row % 30] for row in range(COUNT)]
    assert opened(lines([*above, *rows]))[1] == texts(rows)


LEVELS = [[_CHOOSE(["old", "young"]), _CHOOSE(["left", "right"]), _CHOOSE(["clear", "recur"])] for _ in range(COUNT)]
MESSAGES = [[_CHOOSE(["ham", "spam"]), f"Call me, or else; text {row} and say so to all"] for row in range(COUNT)]


@pytest.mark.parametrize(
    ("rows", "sign"),
    [
        (LEVELS, ","),
        (LEVELS, " "),
        (MESSAGES, "\t"),
        ([["ham", "Ok lar"], *MESSAGES], "\t"),
        ([["ham", "Ok"], *MESSAGES], "\t"),
        ([["fraud", "Send us your card and its number"], *MESSAGES], "\t"),
        ([[f"topic {row}", text] for row, (_, text) in enumerate(MESSAGES)], "\t"),
        ([["ham", "See you at six, or so"], ["spam", "Win a prize by calling us now"]], "\t"),
        ([["ham", "Fine"], ["spam", "Win a prize by calling us now"], ["ham", "At six"]], "\t"),
    ],
    ids=["levels", "spaces", "sms", "a short one", "one word", "a rare label", "many labels", "two rows", "three rows"],
)
def test_a_file_of_text_with_no_header_keeps_its_first_row(opened, rows, sign):
    assert opened(lines(rows, sign)) == ([f"x{at}" for at in range(len(rows[0]))], rows, {"header_guessed"})


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        (["spam", "text"], MESSAGES),
        (["age", "side", "y"], [*LEVELS[:9], ["age", "side", "y"], *LEVELS]),
        (["id", "milk"], [[f"c{row}", "milk" * (row % 2)] for row in range(COUNT)]),
    ],
    ids=["named for a level", "repeated", "ticked"],
)
def test_a_header_that_recurs_is_still_the_header(opened, names, rows):
    assert opened(lines([names, *rows], "\t")) == (names, rows, set())


@pytest.mark.parametrize(
    ("names", "rows"),
    [(["fraud", "Ok"], MESSAGES), (["fraud", "Will you send us your card?"], MESSAGES), (["old", "mid"], LEVELS)],
)
def test_a_row_that_may_be_data_is_never_the_header_in_silence(opened, names, rows):
    found, _, codes = opened(lines([names, *(row[:2] for row in rows)], "\t"))
    assert (found, codes) == (names, {"header_guessed"})


def test_a_data_set_is_fitted_and_scored_under_the_header_that_the_call_names(call):
    pairs = [["default", "student"]] * 3 + [["paid", "student"], ["default", "worker"]] + [["paid", "worker"]] * 3
    file, model = lines([["default", "student"], *pairs * 5]), secrets.token_hex(8)
    uploaded = call.upload(file.encode())
    dataset = uploaded["id"]
    report = call("POST", "/fit", dataset=dataset, model=model, target="Default", penalty=0, folds=0)
    assert (uploaded["row_count"], report["row_count"], report["features"][0]["name"]) == (41, 40, "student")
    assert "header_guessed" not in {warning["code"] for warning in report["warnings"]}
    assert call("POST", "/evaluate", dataset=dataset, model=model)["confusion"] == [[15, 5], [5, 15]]
    late = call.upload((file + "default,pilot\npaid,\n").encode())["id"]
    with pytest.raises(BetahatError, match="line 43"):
        call("POST", "/fit", dataset=late, model=model, target="default", missing="error")
    call.append(uploaded, file)
    with pytest.raises(BetahatError, match="again with header=true"):
        call("POST", "/evaluate", dataset=dataset, model=model)


@pytest.mark.parametrize("title", ["", "Loans\n\n"])
def test_a_row_that_names_the_target_or_the_models_columns_is_the_header(call, title):
    pairs = [["default", "student"]] * 3 + [["paid", "student"], ["default", "worker"]] + [["paid", "worker"]] * 3
    file, model = title + lines([["default", "student"], *pairs * 5]), secrets.token_hex(8)
    call("POST", "/fit", file, model=model, target="Default", penalty=0, folds=0)
    assert call("POST", "/predict", file, model=model)["predictions"] == (["default"] * 4 + ["paid"] * 4) * 5
    assert call("POST", "/evaluate", file, model=model)["accuracy"] == pytest.approx(0.75)


@pytest.mark.parametrize("row", [0, 20, COUNT - 3], ids=["first", "early", "late"])
@pytest.mark.parametrize(
    "cells", [['"So it begins, he said'], ['"Hi" she said'], ['"It starts', "goes on", 'and ends"']], ids=len
)
def test_tabs_need_no_quotes(opened, row, cells):
    rows = [["ab"[at % 2], at, f"note {at}"] for at in range(COUNT)]
    for at, cell in enumerate(cells, row):
        rows[at][2] = cell
    file = lines([["label", "length", "text"], *rows], "\t")
    assert opened(file)[1:] == (texts(rows), {"quoting_guessed"})


def test_tabs_may_have_quotes_all_the_same(opened):
    rows = [[at, f'say "{at}"\nand\tmore' if at % 50 == 9 else "plain"] for at in range(COUNT)]
    csv.writer(file := io.StringIO(), delimiter="\t").writerows([["n", "text"], *rows])
    assert opened(file.getvalue())[1:] == (texts(rows), set())


@pytest.mark.parametrize("row", [0, COUNT - 1], ids=["first", "late"])
@pytest.mark.parametrize(
    ("written", "cell"),
    [(r'"say \"hi\""', 'say "hi"'), (r'"5\", in C:\data\\"', '5", in C:\\data\\'), ('"a\\"\nb"', 'a"\nb')],
)
def test_a_backslash_may_escape_a_quote(opened, row, written, cell):
    rows = [[at, "plain"] for at in range(COUNT)]
    file = lines([["n", "text"], *rows[:row], [row, written], *rows[row + 1 :]])
    rows[row][1] = cell
    assert opened(file)[1:] == (texts(rows), set())


def test_a_backslash_may_escape_a_quote_after_padding(opened):
    assert opened('n, text\n1, "say \\"hi\\""\n')[1] == [["1", 'say "hi"']]


def test_a_backslash_before_a_closing_quote_is_no_escape(opened):
    assert opened('n,path\n1,"C:\\"\n2,"say ""a\\"""\n')[1] == [["1", "C:\\"], ["2", 'say "a\\"']]


@pytest.mark.parametrize(
    ("quoting", "written", "cell"), [("none", '"open', '"open'), ("none", '"a"', '"a"'), ("backslash", r"a\,b", "a,b")]
)
def test_the_option_quoting_says_so_outright(opened, quoting, written, cell):
    assert opened(f"n,text\n1,{written}\n2,b\n", quoting=quoting)[1:] == ([["1", cell], ["2", "b"]], set())


def test_quoting_that_is_given_is_not_second_guessed(opened):
    with pytest.raises(BetahatError, match=r"line 2: a quote.*option quoting"):
        opened('n\ttext\n1\t"open\n2\tb\n', quoting="double")


CARS = pd.DataFrame(
    {
        "miles a gallon": [None if row % 9 == 4 else row + 0.5 for row in range(60)],
        "maker": [["Alfa Romeo", "Fiat", "De Tomaso of Modena"][row % 3] for row in range(60)],
        "n": range(60),
    },
    index=[f"Car {'no. ' * (row % 2)}{row}" for row in range(60)],
)
CAR_ROWS = texts(CARS.astype(object).where(CARS.notna(), None).to_numpy().tolist())


@pytest.mark.parametrize(
    ("file", "codes"),
    [
        (CARS.to_string(index=False, na_rep=""), set()),
        (CARS.to_string(na_rep=""), {"index_dropped"}),
        ("Cars that we sold in the last year\n" + CARS.to_string(index=False, na_rep=""), {"rows_skipped"}),
        ("".join(f"{a:<16}{b:<21}{c}\n" for a, b, c in [CARS.columns, *CAR_ROWS]), set()),
        (
            "miles a gallon         maker                 n\n"
            + "".join(f"{a:>20}   {b:<20}{c:>8}\n" for a, b, c in CAR_ROWS),
            set(),
        ),
    ],
    ids=["to the right", "row names", "a title", "to the left", "names aside"],
)
def test_columns_that_line_up_may_hold_spaces_and_gaps(opened, file, codes):
    assert opened(file) == (list(CARS.columns), CAR_ROWS, codes)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("place;n;rate", "{place};{n};{whole},5"),
        ('"place" "n" "rate"', '"{label}" "{place}" {n} {whole}.5'),
        ("place\tn\trate", "{label}\t{place}\t{n}\t{whole}.5"),
        ("          place  n rate", "{label:<3} {place:>11} {n:>2} {whole:>2}.5"),
    ],
    ids=["write.csv2", "write.table", "no quotes", "print"],
)
@pytest.mark.parametrize("place", ["Bay", "Bay, Queens"])
def test_commas_within_cells_are_not_taken_for_the_delimiter(opened, header, row, place):
    rows = [row.format(label=n * 7 % 41, place=place, n=n, whole=n + 1) for n in range(40)]
    names, cells, _ = opened("\n".join([header, *rows]))
    assert (names, [row[:2] for row in cells]) == (["place", "n", "rate"], [[place, str(n)] for n in range(40)])


def test_a_tab_among_spaces_that_line_up_is_one_more_space(opened):
    rows = [[row + 0.5, 8, 100 * row + 0.5, f"ford torino {row}"] for row in range(COUNT)]
    assert opened("".join(f'{a:<7}{b:<4}{c:<10}\t"{name}"\n' for a, b, c, name in rows))[1] == texts(rows)


def test_the_dictionaries_of_batches_may_list_a_null(opened):
    schema = pa.schema({"a": pa.dictionary(pa.int8(), pa.string())})
    with pa.ipc.new_stream(file := io.BytesIO(), schema) as writer:
        for levels in (["x", None, "y"], [None, "z", "x"]):
            writer.write(
                pa.record_batch([pa.DictionaryArray.from_arrays(pa.array([0, 1, 2], pa.int8()), levels)], schema)
            )
    assert opened(file.getvalue())[1] == [["x"], [""], ["y"], [""], ["z"], ["x"]]


@pytest.mark.parametrize(("index", "names"), [(["index"], ["a"]), ([], ["index", "a"])])
def test_a_column_called_index_is_left_out_only_if_its_writer_added_it(opened, index, names):
    table = pa.table({"index": [3, 5], "a": [1, 2]}, metadata={"pandas": json.dumps({"index_columns": index})})
    pq.write_table(table, file := io.BytesIO())
    assert opened(file.getvalue())[0] == names


def test_the_parts_of_a_workbook_may_be_named_with_backslashes(opened):
    with zipfile.ZipFile(io.BytesIO(workbook([["a", "b"], [1, "x"]]))) as book:
        file = zipped({name.replace("/", "\\"): book.read(name) for name in book.namelist()})
    assert opened(file) == (["a", "b"], [["1", "x"]], set())


def test_a_workbook_with_a_password_says_so(opened, request):
    with pytest.raises(BetahatError, match="protected by a password"):
        opened(request.path.with_name("protected.xlsx").read_bytes())


def registered(call, root, path, files):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"a": [1, 2]}), root / name)
    rooted = call.with_settings(dataset_roots=(str(root),))
    return pq.read_table(io.BytesIO(rooted.download(rooted.upload(path=root / path))))


@pytest.mark.parametrize("path", ["", "t", "t/data/day=1"], ids=["above", "the table", "within"])
@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_that_keeps_dead_files_is_refused_by_name(call, tmp_path, path, log, kind):
    with pytest.raises(BetahatError, match=f"{kind} table"):
        registered(call, tmp_path, path, ["t/data/day=1/0.parquet", f"t/{log}"])


def test_a_partition_may_start_with_an_underscore(call, tmp_path):
    files = ["t/_day=1/0.parquet", "t/_day=2/0.parquet", "t/_temporary/0.parquet", "t/metadata/notes.json"]
    assert registered(call, tmp_path, "t", files)["_day"].to_pylist() == ["1", "1", "2", "2"]


@pytest.mark.parametrize(("name", "nearest"), [("offset", None), ("alpha", None), ("shet", "sheet"), ("SEED", "seed")])
def test_an_unknown_option_gets_a_nearest_only_where_one_is_near(name, nearest):
    ending = f'; the nearest is "{nearest}"' if nearest else ""
    assert str(unknown_option(name, ["sheet", "seed", "penalty"])) == f'there is no option "{name}"{ending}'
