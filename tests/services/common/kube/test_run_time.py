import pytest

from wakeline.services.common.kube.reading.defaults import RUN_TIME, Default
from wakeline.services.common.kube.reading.membership import read_run_time_s


@pytest.mark.parametrize(("text", "hours"), [("2d", 48), ("1d12h", 36), ("365d", 8760)])
def test_a_pod_or_its_job_may_declare_days(text, hours):
    assert read_run_time_s({RUN_TIME: text}, None, Default()) == (3600 * hours, "")
    assert read_run_time_s({}, None, Default(run_time=text)) == (3600 * hours, "")
