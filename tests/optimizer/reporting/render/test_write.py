import pytest

from fusewright.optimizer import artifacts
from fusewright.optimizer.report import Report
from fusewright.optimizer.reporting.render.write import write_reports
from tests.optimizer.reporting.render.cases import full_report, odd_report
from tests.optimizer.reports import make_report


@pytest.mark.parametrize("build", [make_report, odd_report, full_report])
def test_every_format_is_written_and_the_json_reads_back(build, tmp_path):
    write_reports(build(), tmp_path / "out")

    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {
        "report.json",
        "report.html",
        "report.md",
        "junit.xml",
        "layers.csv",
        "run_model.py",
    }
    assert written <= set(artifacts.ALL)
    assert Report.model_validate_json((tmp_path / "out/report.json").read_bytes()) == build()


def test_a_file_name_that_is_not_unicode_does_not_lose_the_job(tmp_path):
    model = make_report().model.model_copy(update={"file_name": "caf\udce9.onnx"})

    write_reports(make_report(model=model), tmp_path)

    stored = Report.model_validate_json((tmp_path / "report.json").read_bytes())
    assert stored.model.file_name == "caf?.onnx"
