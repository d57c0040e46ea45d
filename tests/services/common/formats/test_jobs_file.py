import pytest

from wakeline.events.errors import InputError
from wakeline.services.common.formats.jobs_file import JobRow, read_jobs

HEADINGS = "name,queue,submitted,duration,pods,gpus"
JOBS = [JobRow("a, b", "ml", 0, 5_400_000, 2, 8), JobRow("c", "ml", 1_234_500, 60_000, 1, 0)]


@pytest.mark.parametrize(
    "text",
    [
        f'{HEADINGS}\n"a, b",ml,0,5400,2,8\nc,ml,1234.5,60,1,0\nTotal,,1234.5,5460,3,8',
        f'{HEADINGS}\n"a, b",ml,0,"5,400",2.0,8\nc,ml,"1,234.50",6E+1,1,\n',
        "sep=;\nname;queue;submitted;duration;pods;gpus\na, b;ml;0;5.400;2;8\nc;ml;1.234,5;60;1;0",
        "name;queue;submitted;duration;pods;gpus\na, b;ml;0;5\u202f400;2;8\nc;ml;1 234,5;60;1;-",
        "Jobs, March\n\n\tGPUs\tPods\tName \tQueue\tSubmitted (s)\tDuration\tNote\n"
        "\t8\t2\ta, b\tml\t0\t1:30:00\tbig\n\t\t\t\t\t\t\n\t0\t1\tc\tml\t1234.5\t1m\n",
        f'{HEADINGS},,\n "a, b", ml, 0, 5400, 2, 8,,\n{HEADINGS}\nc,ml,1234.5,60,1,0\n,,,,,\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    assert read_jobs("jobs.csv", text) == JOBS


def test_dates_count_from_1970_and_a_queue_is_one_however_its_accents_were_saved():
    dates = ("2026-01-01", "2026-01-01 00:01", "2026-01-01T01:02:00+01:00")
    queues = ("caf\u00e9", "cafe\u0301", "caf\u00e9")
    rows = (f"a,{queue},{date},1,1,1" for queue, date in zip(queues, dates, strict=True))
    jobs = read_jobs("jobs.csv", "\n".join([HEADINGS, *rows]))
    assert [job.submitted_ms / 1000 - 1_767_225_600 for job in jobs] == [0, 60, 120]
    assert {job.queue for job in jobs} == {"caf\u00e9"}


def test_optional_columns_may_be_empty_and_take_units():
    text = f"{HEADINGS},cpu,memory,priority,Run time\n"
    text += "a,q,0,1,1,1,500m,16 GiB,-5,2h\nb,q,0,1,1,1,1.5,2G,,90.5\nc,q,0,1,1,1,,,,\n"
    found = [(j.cpu, j.memory, j.priority, j.run_time_s) for j in read_jobs("jobs.csv", text)]
    assert found == [(500, 16 << 30, -5, 7200), (1500, 2 * 10**9, 0, 91), (0, 0, 0, 0)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "line 1: no column is headed name, queue"),
        ("title\nname;queue;submitted;duration;pods\n", "line 2: no column is headed gpus."),
        (f"{HEADINGS}\n", "has no jobs"),
        (f"{HEADINGS},gpus\n", "two columns are headed gpus"),
        (f"{HEADINGS}\na,q,0,1,1,1\nSumme,,0,1,1,1", "line 3: only this last row has no queue"),
        (f"{HEADINGS}\n,q,0,1,1,1", "line 2: the job has no name"),
        (f"{HEADINGS}\na,q,0,,1,1", "line 2: duration is empty"),
        (f"{HEADINGS}\n\na,q,-1,1,1,1", "line 3: submitted is '-1', and must be seconds"),
        (f"{HEADINGS}\na,q,01/02/2024,1,1,1", "submitted is '01/02/2024'"),
        (f"{HEADINGS}\na,q,20260101,1,1,1\nb,q,2026-01-01,1,1,1", "the column has dates"),
        (f"{HEADINGS}\na,q,2026-02-30,1,1,1", "submitted is '2026-02-30'"),
        (f"{HEADINGS}\na,q,0,1e99,1,1", "duration is '1e99'"),
        (f"{HEADINGS}\na,q,0,1,0,1", "pods is '0', and must be a whole number from 1"),
        (f"{HEADINGS}\na,q,0,1,1,0.5", "gpus is '0.5'"),
        (f"{HEADINGS}\na,q,0,1,200,1,1", "more cells than there are headings"),
        (f"{HEADINGS}\na,q,0,1,2000001,1", "more than 2,000,000 pods"),
        (f"{HEADINGS},memory\na,q,0,1,1,1,16", "memory is '16', and must be given with its unit"),
        (f"{HEADINGS},cpu\na,q,0,1,1,1,lots", "cpu is 'lots'"),
        (f"{HEADINGS.replace(',', ';')}\na;q;0;1,500;1;1", "it could be 1.5 or 1500"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused_with_its_line(text, said):
    with pytest.raises(InputError, match=r"^jobs\.csv") as raised:
        read_jobs("jobs.csv", text)
    assert said in str(raised.value)


def test_each_column_of_time_takes_days():
    [job] = read_jobs("jobs.csv", f"{HEADINGS},run_time\na,q,0.5d,1d 12h,1,1,2d")
    assert (job.submitted_ms, job.duration_ms, job.run_time_s) == (43_200_000, 129_600_000, 172_800)


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("Run time (s),,", []),
        ("runtime", ["column 'runtime' is ignored. Did you mean run_time?"]),
        ("Mem", ["column 'Mem' is ignored. Did you mean memory?"]),
        ("CPU cores", ["column 'CPU cores' is ignored. Did you mean cpu?"]),
        ("run_time,runtime", ["column 'runtime' is ignored."]),
        ("end_time,gpu,p", ["columns 'end_time', 'gpu' and 'p' are ignored."]),
    ],
)
def test_ignored_columns_are_named_with_what_may_have_been_meant(more, said):
    remarks = []
    assert read_jobs("jobs.csv", f"{HEADINGS},{more}\na,q,0,1,1,1", remarks.append)
    assert remarks == [f"The table's {each}" for each in said]
