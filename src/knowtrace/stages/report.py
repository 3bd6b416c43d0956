"""Stage `report`: every table and figure, from the result files."""

from knowtrace.config.params import read_params
from knowtrace.core.errors import exit_on_error
from knowtrace.report.files import write_report
from knowtrace.report.reading import read_results

if __name__ == "__main__":
    with exit_on_error():
        write_report(read_results(read_params()))
