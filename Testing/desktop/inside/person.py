"""A person at the real application, who presses keys and buttons and reads only what is shown."""

import time

import qt
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        slicer.app.processEvents()
        time.sleep(0.01)


def settle():
    """Layouts take a few turns of the event loop to reach their size."""
    for _ in range(10):
        slicer.app.processEvents()


def answer_dialog(button_text, seen=None):
    """Press that button in the next message box, after adding its text to `seen`."""
    timer = qt.QTimer(slicer.app.moduleManager())

    def look():
        if (dialog := qt.QApplication.activeModalWidget()) is not None and dialog.inherits("QMessageBox"):
            timer.stop()
            if seen is not None:
                seen.append(dialog.text)
            buttons = slicer.util.findChildren(dialog, className="QPushButton")
            fitting = [button for button in buttons if button.text.replace("&", "").startswith(button_text)]
            fitting[0].click() if fitting else dialog.reject()

    timer.connect("timeout()", look)
    timer.start(20)


def press(widget, key):
    for kind in (qt.QEvent.KeyPress, qt.QEvent.KeyRelease):
        qt.QApplication.sendEvent(widget, qt.QKeyEvent(kind, key, qt.Qt.NoModifier))


def layers(view="Red"):
    composite = slicer.app.layoutManager().sliceWidget(view).mrmlSliceCompositeNode()
    identifiers = composite.GetBackgroundVolumeID(), composite.GetForegroundVolumeID()
    return tuple(slicer.mrmlScene.GetNodeByID(identifier or "") for identifier in identifiers)


def picture(view="Red"):
    """[row, column, RGB]: what a slice view draws."""
    settle()
    widget = slicer.app.layoutManager().sliceWidget(view).sliceView()
    widget.forceRender()
    grab = vtk.vtkWindowToImageFilter()
    grab.SetInput(widget.renderWindow())
    grab.Update()
    columns, rows, _ = grab.GetOutput().GetDimensions()
    return vtk_to_numpy(grab.GetOutput().GetPointData().GetScalars()).reshape(rows, columns, 3).astype(int)


class Person:
    def __init__(self, clear=True):
        """Open the module, on an empty scene unless told otherwise."""
        if clear:
            slicer.mrmlScene.Clear()
            slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
        slicer.util.selectModule("SuperResolution")
        self.panel = slicer.util.getModuleWidget("SuperResolution")
        self.ui = self.panel.ui
        settle()

    def reads(self, name):
        settle()
        widget = getattr(self.ui, name)
        return widget.text if widget.visible else ""

    def reach(self, name):
        widget = parent = getattr(self.ui, name)
        while (parent := parent.parentWidget()) is not None:
            if parent.className() == "ctkCollapsibleButton":
                parent.collapsed = False
        settle()
        assert widget.visible and widget.enabled, f"{name} is hidden or disabled; {self.reads('problemLabel')}"
        return widget

    def click(self, name):
        self.reach(name).click()

    def run(self, name="applyButton"):
        before = self.panel.task
        self.click(name)
        assert self.panel.task is not before, self.reads("failureLabel") or self.reads("statusLabel")
        wait_until(lambda: not self.panel.busy)
        assert self.panel.task.error is None, self.reads("failureLabel")
        return self.panel.task.result

    def pick(self, name, choice):
        """A node in a node selector, or the item that starts with a text in a combo box."""
        widget = self.reach(name)
        if isinstance(choice, str):
            index = widget.findText(choice, qt.Qt.MatchStartsWith)
            assert index >= 0
            widget.setCurrentIndex(index)
            widget.activated(index)
        else:
            widget.setCurrentNode(choice)

    def type(self, name, text):
        """Replace what a field holds."""
        (edit,) = slicer.util.findChildren(self.reach(name), className="QLineEdit")
        edit.selectAll()
        press(edit, qt.Qt.Key_Backspace)
        for letter in str(text):
            edit.setText(edit.text + letter)  # a key would open the completer, which needs a window manager's focus

    def is_in_sight(self, name):
        """Whether all of it is drawn, without scrolling."""
        settle()
        widget = getattr(self.ui, name)
        return widget.visible and widget.visibleRegion().boundingRect().height() == widget.height

    def leave_and_return(self):
        for module in ("Data", "SuperResolution"):
            slicer.util.selectModule(module)
            settle()


def reopen(folder):
    path = f"{folder}/scene.mrb"
    assert slicer.util.saveScene(path)
    slicer.mrmlScene.Clear()
    slicer.util.loadScene(path)
    settle()
