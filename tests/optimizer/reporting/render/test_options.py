from fusewright.optimizer.options import Accuracy, GateOptions, Options, Preprocess
from fusewright.optimizer.reporting.render.options import given_options
from tests.optimizer.reporting.render.option_sets import option_sets
from tests.optimizer.reports import make_report


def given(options):
    return given_options(make_report(options=Options(**options).model_dump(mode="json")))


def test_every_field_is_listed_where_it_was_given():
    sections = {"accuracy": Accuracy, "gate": GateOptions, "preprocess": Preprocess}
    paths = Options.model_fields.keys() - sections.keys()
    paths |= {f"{name}.{key}" for name, part in sections.items() for key in part.model_fields}

    assert {path for options in option_sets() for path in given(options)} == paths


def test_what_is_unset_or_at_its_default_is_not_listed():
    options = {"threads": 1, "native": False, "preprocess": {"crop": 0.5}}

    assert given(options) == {"native": False, "preprocess.crop": 0.5}
