import gzip

import pytest

from tests.optimizer.intake.support import labels_of, passing, stacked

WIDE = passing("double[N, 3] x")
COLUMNS = passing("int64[N, 1] Age", "string[N, 1] home_town", "double[N] pay")
X = [[1234.5, -2, 0.25], [4, 5.125, 6]]
BODY = "1234.5,-2,0.25\n4,5.125,6\n"
FORMS = {
    "no header": BODY,
    "header": f"a,b,c\n{BODY}",
    "tabs": BODY.replace(",", "\t"),
    "savetxt": "# a b c\n1.2345e+03 -2.0e+00 2.5e-01\n4 5.125 6\n",
    "excel": f"\ufeffa,b,c\n{BODY},,\n,,\n".replace("\n", "\r\n"),
    "old mac": BODY.replace("\n", "\r"),
    "unicode text": f"a,b,c\n{BODY}".replace(",", "\t").encode("utf-16"),
    "german": "sep=;\nGröße;b;c\n1.234,5;-2;0,25\n4;5,125;6\n".encode("cp1252"),
    "french": "a;b;c\n1\u202f234,5;\u22122;0,25\n4;5,125;6\n",
    "quoted": '"a","b","c"\n"1,234.5","(2)","0.25"\n"4","5.125","6"\n',
    "title": f"Export,,\nMade on Monday\n\na,b,c\n{BODY}",
    "trailing delimiters": f"a,b,c\n{BODY}".replace("\n", ",\n"),
    "pandas index": ",a,b,c\n0,1234.5,-2,0.25\n1,4,5.125,6\n",
    "pandas numbered": f"0,1,2\n{BODY}",
    "id and text": "id,a,b,c,kind\n7,1234.5,-2,0.25,cat\n8,4,5.125,6,dog\n",
    "named after the input": "x_2,x_0,x_1\n0.25,1234.5,-2\n6,4,5.125\n",
    "joined files": "a,b,c\n1234.5,-2,0.25\n\ufeffa,b,c\n4,5.125,6\n",
    "totals": "who,a,b,c\nAl,1234.5,-2,0.25\nBo,4,5.125,6\nTotal,1238.5,3.125,6.25\n",
    "semicolons in a note": "a,b,c,note\n1234.5,-2,0.25,x;y\n4,5.125,6,z;w\n",
    "index saved twice": ",Unnamed: 0,a,b,c\n0,0,1234.5,-2,0.25\n1,1,4,5.125,6\n",
    "named id": "a,b,PatientId,c\n1234.5,-2,71,0.25\n4,5.125,12,6\n",
    "gzip": gzip.compress(BODY.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(desk, form):
    assert stacked(desk.read(WIDE, "upload", FORMS[form])).tolist() == X


def test_columns_feed_inputs_by_name(desk):
    text = 'Pay,note,Home town,age,target\n1.5,x,"Rome, Italy",30,1\n2.5,y,007,40.0,0\n'
    found = desk.read(COLUMNS, "s.csv", text)
    assert stacked(found, "Age").tolist() == [[30], [40]]
    assert stacked(found, "home_town").tolist() == [["Rome, Italy"], ["007"]]
    assert stacked(found, "pay").tolist() == [1.5, 2.5]
    assert labels_of(found) == [1, 0]
    assert "in another order than the model's inputs" in found.warnings[0]
    assert found.warnings[1:] == ("'s.csv': ignored the column 'note'.",)


def test_columns_with_no_header_go_in_order(desk):
    found = desk.read(COLUMNS, "s.csv", "30,Rome,1.5\n40,Oslo,2.5\n")
    assert stacked(found, "home_town").tolist() == [["Rome"], ["Oslo"]]


@pytest.mark.parametrize(
    ("declared", "shapes"),
    [
        ("[2, 3]", [(2, 3)]),
        ("[3]", [(3,)] * 2),
        ("[N, 1, 3]", [(1, 1, 3)] * 2),
        ("[]", [(1, 3)] * 2),
    ],
)
def test_rows_take_the_inputs_shape(desk, declared, shapes):
    found = desk.read(passing(f"double{declared} x"), "s.csv", BODY)
    assert [sample.load()["x"].shape for sample in found.samples] == shapes
    assert stacked(found).reshape(2, 3).tolist() == X


def test_coordinates_named_like_the_input_are_all_features(desk):
    assert stacked(desk.read(WIDE, "s.csv", f"x,y,z\n{BODY}")).tolist() == X


def test_a_column_with_no_header_is_not_left_out_in_silence(desk):
    found = desk.read(WIDE, "s.csv", "1234.5,-2,0.25,cat\n4,5.125,6,dog\n")
    assert stacked(found).tolist() == X
    assert found.warnings == ("'s.csv': ignored the column 'number 4'.",)


def test_regression_target_is_no_label(desk):
    found = desk.read(WIDE, "s.csv", "a,b,c,target\n1,2,3,0.5\n4,5,6,1\n")
    assert labels_of(found) is None and "no class indices" in found.warnings[0]


@pytest.mark.parametrize(
    ("graph", "text", "words"),
    [
        (WIDE, "a,b,c\n1,2,3\n4,,6\n", "line 3 in column 'b', a missing value"),
        (WIDE, "1,NaN,3\n4,5,6\n", "line 1 in column 2, a missing value"),
        (WIDE, "a,b,c\n1,2,3\n4,5 kg,6\n", "'5 kg' on line 3 in column 'b', which is not a number"),
        (WIDE, "a;b;c\n1,234;2;3\n", "'1,234' on line 2 in column 'a', which reads two ways"),
        (WIDE, "a,b,c\n1,2,3\n4,5\n7,8,9\n", "line 3: expected 3 values, found 2"),
        (WIDE, "1,2,3,0\n4,5,6,1\n", "expected 3 columns for 'x' [N, 3], found 4"),
        (WIDE, "a,b,label\n1,2,0\n", "expected 3 columns for 'x' [N, 3], found 2"),
        (WIDE, "a,b,c\n", "no samples"),
        (WIDE, "a,b,c,label,Label\n1,2,3,0,1\n", "several columns named 'label'"),
        (WIDE, "x_0,x_1,x_1\n1,2,3\n", "several columns named 'x1'"),
        (COLUMNS, "age,pay\n1,2\n", "no fitting column for the input 'home_town'"),
    ],
)
def test_refusals(desk, graph, text, words):
    assert words in desk.refusal(desk.read, graph, "s.csv", text)


@pytest.mark.parametrize("table", ["text\ngood\nbad\n", "author,Text\nAl,good\nBo,bad\n"])
def test_string_input_takes_the_text_column(desk, table):
    found = desk.read(passing("string[N, 1] x"), "a.csv", table)
    assert stacked(found).tolist() == [["good"], ["bad"]]


@pytest.mark.parametrize(
    "title", ["id", "Index", "Unnamed: 0", "row_number", "No.", "#", "sample_id", "PassengerId"]
)
def test_what_identifies_a_row_never_stands_in_for_a_feature(desk, title):
    refusal = desk.refusal(desk.read, WIDE, "s.csv", f"{title},a,b\n7,0.5,1\n9,0.25,2\n")
    assert f"found 2 ('a', 'b') beside the id, label or text in '{title}'" in refusal


def test_nor_does_the_target(desk):
    assert "text in 'y'" in desk.refusal(desk.read, WIDE, "s.csv", "x1,x2,y\n1,2,0\n")


@pytest.mark.parametrize(("kind", "second"), [("int64", 8), ("float", 7)])
def test_ids_of_categories_are_features(desk, kind, second):
    found = desk.read(passing(f"{kind}[N, 2] x"), "s.csv", f"shop_id,size\n7,1\n{second},2\n")
    assert stacked(found).tolist() == [[7, 1], [second, 2]]


@pytest.mark.parametrize(
    "text",
    [
        f"2020,2021,2022\n{BODY}",
        f"400,415,470\n{BODY}",
        f"0.5,1.0,1.5\n{BODY}",
        "2022;2015;2010\n5;3;9\n1;2;8\n",
        "0,1,2\n5,3,9\n1,2,8\n",
        "land,2020,2021,2022\nPeru,5,3,9\n",
    ],
)
def test_numbers_that_could_be_a_header_are_no_sample(desk, text):
    assert "could be a header or a sample" in desk.refusal(desk.read, WIDE, "s.csv", text)


def test_a_first_row_like_the_others_is_a_sample(desk):
    assert stacked(desk.read(WIDE, "s.csv", "1,2,3\n4,5,6\n")).tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("f0,f1,f2", ""),
        ("x_0,x_1,x_2", ""),
        ("f2,f0,f1", "fed 'f2', 'f0', 'f1' to 'x' in the file's order"),
        ("x_2,x_0,x_1", "another order"),
    ],
)
def test_columns_out_of_order_get_a_warning(desk, header, words):
    warnings = " ".join(desk.read(WIDE, "s.csv", f"{header}\n{BODY}").warnings)
    assert words in warnings and bool(words) == bool(warnings)


def test_a_total_is_left_out_aloud_and_only_where_it_is_no_value(desk):
    assert "rows that start with 'Total'" in desk.read(WIDE, "s", FORMS["totals"]).warnings[-1]
    found = desk.read(COLUMNS, "s.csv", "home_town,Age,pay\nRome,1,2\nTotal,3,4\n")
    assert stacked(found, "home_town").tolist() == [["Rome"], ["Total"]]
