import pytest

from wakeline.projections.gang_names import inferred_name, name_of_copy, owner_and_copy


def test_an_inferred_name_keeps_the_form_that_stored_logs_have():
    assert name_of_copy(inferred_name("train", "123456789"), "2") == "train-cbf43-2"


@pytest.mark.parametrize("owner", ["train", "train-28911", "run-abcde-7"])
@pytest.mark.parametrize("copy", ["", "3", "workers.a-b"])
def test_the_owner_and_the_copy_are_read_back(owner, copy):
    assert owner_and_copy(name_of_copy(inferred_name(owner, "uid"), copy)) == (owner, copy)
