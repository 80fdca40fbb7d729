"""The host is worth something only if it refuses what PythonQt refuses."""

import pytest
from PySide6 import QtWidgets

from Testing.host.pythonqt import native, wrap


@pytest.fixture
def button():
    QtWidgets.QApplication.instance() or QtWidgets.QApplication(["host"])
    return wrap(QtWidgets.QPushButton("Apply"))


def test_a_property_hides_its_getter(button):
    assert button.text == "Apply"
    with pytest.raises(TypeError):
        button.text()


def test_unknown_names_can_be_neither_read_set_nor_connected(button):
    with pytest.raises(AttributeError):
        button.animateClick()
    with pytest.raises(AttributeError):
        button.colour = "red"
    with pytest.raises(AttributeError):
        button.connect("clicked(int)", print)


def test_surplus_arguments_are_dropped_and_exceptions_only_reported(button, monkeypatch):
    calls = []
    monkeypatch.setattr("sys.excepthook", lambda kind, error, traceback: calls.append(kind))
    button.connect("clicked(bool)", lambda: 1 / 0)
    button.connect("clicked(bool)", lambda checked: calls.append(checked))
    native(button).click()
    assert calls == [ZeroDivisionError, False]
