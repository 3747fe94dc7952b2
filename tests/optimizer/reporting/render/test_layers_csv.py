import csv
import io

import pytest

from fusewright.optimizer.reporting.render.layers_csv import render_layers_csv
from tests.optimizer.reporting.render.cases import ODD_NAME, ODD_NAME_AS_SHOWN
from tests.optimizer.reports import make_layer, make_report


def rows_of(*layers):
    return list(csv.DictReader(io.StringIO(render_layers_csv(make_report(layers=layers)))))


def test_numbers_stay_numbers_and_what_is_missing_is_empty():
    (row,) = rows_of(make_layer("stem", sqnr_db=-3.5, after_ms=None, before_bytes=64))

    assert ",".join(row.values()) == "1,stem,Conv,int8,2.2,,-3.5,38.5,,64,,"


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-A1", "@SUM(A1)", "  =1", "\uff1d1"], ids=ascii)
def test_a_name_is_no_formula(name):
    (row,) = rows_of(make_layer(name, op=name, reason=name))

    assert row["name"] == row["op"] == row["reason"] == f"'{name}"


def test_a_name_stays_in_its_cell():
    rows = rows_of(make_layer(ODD_NAME), make_layer('a",=1;=2'), make_layer("\t=1"))

    assert [row["name"] for row in rows] == [ODD_NAME_AS_SHOWN, 'a",=1;=2', r"\t=1"]
