"""PySide6 objects behind PythonQt's rules, and the `qt` module made of them.

A property is an attribute and hides its getter. Unknown attributes can be neither read nor set. Signals are connected
by signature, surplus arguments are dropped, and an exception in a slot goes to `sys.excepthook`. QByteArray is not
bytes. (PythonQtInstanceWrapper.cpp, PythonQtSignalReceiver.cpp, and generated_cpp_511 for Qt's own classes.)
"""

import inspect
import sys
from types import ModuleType, SimpleNamespace

from PySide6 import QtCore, QtGui, QtUiTools, QtWidgets

from . import widgets

# For each class: its properties, its methods, and its signals.
OFFERED = {
    "QObject": ("objectName", "children blockSignals installEventFilter", ""),
    "QTimer": ("", "setSingleShot start stop", "timeout()"),
    "QFile": ("", "exists open", ""),
    "QUiLoader": ("", "load", ""),
    "QSettings": ("", "value setValue", ""),
    "QProcess": (
        "",
        "setProcessEnvironment start state write closeWriteChannel readAllStandardOutput readAllStandardError "
        "waitForFinished kill errorString",
        "",
    ),
    "QProcessEnvironment": ("", "insert", ""),
    "QByteArray": ("", "data", ""),
    "QLayout": ("", "addWidget totalHeightForWidth", ""),
    "QWidget": (
        "enabled visible toolTip width minimumWidth minimumHeight maximumHeight sizeHint minimumSizeHint",
        "layout",
        "",
    ),
    "QScrollArea": ("", "widget verticalScrollBar", ""),
    "QListWidget": ("currentRow", "clear addItems", ""),
    "QLabel": ("text", "", ""),
    "QAbstractButton": ("text checked", "", "clicked() clicked(bool) toggled(bool)"),
    "QComboBox": ("currentIndex", "clear addItems", "currentIndexChanged(int) activated(int)"),
    "QDoubleSpinBox": ("value", "", "valueChanged(double)"),
    "QProgressBar": ("value", "", ""),
    "QPlainTextEdit": ("plainText", "clear appendPlainText", ""),
    "ctkCollapsibleButton": ("text collapsed", "", ""),
    "ctkPathLineEdit": ("currentPath", "", "currentPathChanged(QString) validInputChanged(bool)"),
    "qMRMLCheckableNodeComboBox": ("", "checkedNodes setCheckState", "checkedNodesChanged()"),
    "qMRMLNodeComboBox": (
        "nodeTypes showChildNodeTypes noneEnabled noneDisplay addEnabled removeEnabled",
        "setMRMLScene setCurrentNode currentNode addAttribute",
        "currentNodeChanged(vtkMRMLNode*) nodeActivated(vtkMRMLNode*) nodeAddedByUser(vtkMRMLNode*)",
    ),
}
_PROPERTIES, _METHODS, _SIGNALS = range(3)
_WRAPPED = (QtCore.QObject, QtCore.QByteArray, QtCore.QProcessEnvironment)


class Wrapper:
    def __init__(self, wrapped):
        object.__setattr__(self, "_native", wrapped)

    def _offers(self, kind, name):
        classes = (cls.__name__ for cls in type(self._native).__mro__)
        return any(name in OFFERED[cls][kind].split() for cls in classes if cls in OFFERED)

    def __getattr__(self, name):
        name = "objectName" if name == "name" else name
        if self._offers(_PROPERTIES, name):
            return wrap(self._native.property(name))
        if self._offers(_METHODS, name):
            return lambda *arguments: wrap(getattr(self._native, name)(*map(native, arguments)))  # no keywords
        raise AttributeError(f"{type(self._native).__name__} has no attribute named {name!r}")

    def __setattr__(self, name, value):
        if not self._offers(_PROPERTIES, name):
            raise AttributeError(f"{name!r} does not exist on {type(self._native).__name__}")
        kind = type(self._native.property(name))
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise TypeError(f"property {name!r} takes {kind.__name__}, not {value!r}")
        self._native.setProperty(name, value)

    def connect(self, signature, slot):
        if not self._offers(_SIGNALS, signature):  # PythonQt would only print this, and the button would be dead
            raise AttributeError(f"{type(self._native).__name__} has no signal {signature!r}")
        name, parameter = signature.rstrip(")").split("(")
        wanted = len(inspect.signature(slot).parameters)

        def call(*arguments):
            try:
                slot(*arguments[:wanted])
            except Exception:
                sys.excepthook(*sys.exc_info())

        getattr(self._native, name).connect((lambda argument: call(argument)) if parameter else (lambda: call()))
        return True


class _Subclassable(Wrapper):
    """`qt.QObject`. A Python subclass may filter events, and have attributes of its own."""

    __setattr__ = object.__setattr__

    def __init__(self, parent):
        owner = self

        class Filter(QtCore.QObject):
            def eventFilter(self, watched, event):
                return owner.eventFilter(wrap(watched), event)

        super().__init__(Filter(native(parent)))


def wrap(value):
    if isinstance(value, list):
        return tuple(map(wrap, value))
    return Wrapper(value) if isinstance(value, _WRAPPED) else value


def native(value):
    """The PySide6 object behind a wrapper: how tests reach a widget as a user would."""
    return value._native if isinstance(value, Wrapper) else value


def constructor(make, **constants):
    def construct(*arguments):
        return wrap(make(*map(native, arguments)))

    vars(construct).update(constants)
    return construct


def _ui_loader():
    loader = QtUiTools.QUiLoader()
    for widget in widgets.IN_DESIGNER:
        loader.registerCustomWidget(widget)
    return loader


def make_qt_module():
    qt = ModuleType("qt")
    qt.QObject = _Subclassable
    qt.QEvent = SimpleNamespace(LayoutRequest=QtCore.QEvent.Type.LayoutRequest, Resize=QtCore.QEvent.Type.Resize)
    qt.QIcon = QtGui.QIcon
    qt.QApplication = SimpleNamespace(
        **{
            name: getattr(QtWidgets.QApplication, name)
            for name in ("overrideCursor", "setOverrideCursor", "restoreOverrideCursor")
        }
    )
    qt.Qt = SimpleNamespace(Unchecked=QtCore.Qt.CheckState.Unchecked, WaitCursor=QtCore.Qt.CursorShape.WaitCursor)
    qt.QTimer = constructor(QtCore.QTimer)
    qt.QUiLoader = constructor(_ui_loader)
    qt.QFile = constructor(QtCore.QFile, ReadOnly=QtCore.QFile.OpenModeFlag.ReadOnly)
    qt.QProcess = constructor(QtCore.QProcess, NotRunning=QtCore.QProcess.ProcessState.NotRunning)
    environment = QtCore.QProcessEnvironment
    qt.QProcessEnvironment = constructor(environment, systemEnvironment=constructor(environment.systemEnvironment))
    buttons = QtWidgets.QMessageBox.StandardButton
    qt.QMessageBox = constructor(
        QtWidgets.QMessageBox, Ok=buttons.Ok, Cancel=buttons.Cancel, Question=QtWidgets.QMessageBox.Icon.Question
    )
    return qt
