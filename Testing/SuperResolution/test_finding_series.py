import pytest

from Testing.host import scene
from Testing.host.dicom_import import load_series
from Testing.host.series import t2_fields, write_series

CT = {"Modality": "CT", "KVP": 120, "ConvolutionKernel": "H30s", "AcquisitionNumber": 1}


@pytest.fixture
def load(user, host, tmp_path_factory):
    shared = t2_fields()

    def load(name, **fields):
        node = load_series(host, write_series(tmp_path_factory.mktemp("series"), (0, 8, 16), **shared | fields))
        node.SetName(name)
        return node

    return load


@pytest.mark.parametrize(
    ("shared", "own", "is_offered"),
    [
        ({}, {"EchoTime": 104, "RepetitionTime": 6000, "ScanOptions": "SAT1"}, True),
        ({}, {"EchoTime": 20}, False),
        ({}, {"RepetitionTime": 600}, False),
        ({}, {"InversionTime": 2500}, False),
        ({}, {"ScanOptions": ["SAT1", "FS"]}, False),
        ({}, {"ContrastBolusAgent": "Gd"}, False),
        ({}, {"PatientID": "another"}, False),
        ({}, {"StudyInstanceUID": "1.2.3"}, False),
        ({"SeriesInstanceUID": "1.2.3"}, {}, False),
        ({"EchoTime": None}, {}, False),
        (CT, {}, True),
        (CT, {"AcquisitionNumber": 2}, False),
    ],
)
def test_only_the_same_contrast_of_the_same_study_is_offered(user, load, shared, own, is_offered):
    first, other = load("First", **shared), load("Other", **shared | own)
    assert user.panel.logic.series_to_merge(first) == [other] * is_offered


def test_one_click_adds_every_series_and_keeps_those_chosen(user, head, load):
    first, elsewhere, *others = (load(f"T2 <{number}>") for number in range(7))
    scene.move(elsewhere, 0, (0, 0, 500))
    user.pick("input1Selector", first)
    user.pick("input3Selector", head)
    user.click("findSeriesButton")
    chosen = [user.widget(f"input{number}Selector").currentNode() for number in range(2, 9)]
    assert chosen == [others[0], head, *others[1:], None]
    assert "Added T2 <2>, " in user.reads("statusLabel") and user.widget("mergeSection").text.endswith("(6)")


def test_nothing_is_offered_without_dicom(user, head, add_volume, truth):
    add_volume(truth, "Head coronal")
    user.click("findSeriesButton")
    assert user.widget("input2Selector").currentNode() is None and "No other" in user.reads("statusLabel")


def test_the_other_contrasts_are_offered_as_guides(user, load):
    first, same = load("T2"), load("T2 again")
    others = [load("T1", EchoTime=10, RepetitionTime=500), load("FLAIR", InversionTime=2500)]
    for fields in (
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        {"ImageType": ["DERIVED", "PRIMARY", "ADC"]},
        {"ImageType": ["ORIGINAL", "PRIMARY", "P"]},
        {"ScanningSequence": "EP"},
        {"PatientID": "another"},
        {"StudyInstanceUID": "1.2.3"},
    ):
        load("Unfit", EchoTime=10, **fields)
    user.pick("input1Selector", first)
    user.click("findSeriesButton")
    assert user.widget("input2Selector").currentNode() is same and "as guides: T1, FLAIR." in user.reads("statusLabel")
    user.click("findGuidesButton")
    assert [user.widget(f"guide{number}Selector").currentNode() for number in ("", 2, 3)] == [*others, None]
