"""A person at the panel: they can only use widgets that are shown and enabled, and only read what is shown."""

from PySide6 import QtWidgets
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from .pythonqt import native
from .widgets import ctkCollapsibleButton


class User:
    def __init__(self, host, panel):
        self.host, self.panel = host, panel

    def widget(self, name):
        QtWidgets.QApplication.processEvents()  # nobody sees a window before the event loop has turned
        return native(getattr(self.panel.ui, name))

    def can_use(self, name):
        return self.widget(name).isVisible() and self.widget(name).isEnabled()

    def reads(self, name):
        return self.widget(name).text() if self.widget(name).isVisible() else ""

    def click(self, name):
        self._reach(name).click()

    def run(self, name):
        """Press a button that starts a job, wait for it, and return its result. The job has to succeed."""
        before = self.panel.task
        self.click(name)
        assert self.panel.task is not before, self.reads("failureLabel") or self.reads("statusLabel")
        self.wait()
        assert self.panel.task.error is None, f"{self.reads('failureLabel')}\n{self.log()[-2000:]}"
        return self.panel.task.result

    def wait(self):
        self.host.run_until(lambda: not self.panel.busy)

    def pick(self, name, choice):
        """A node in a node selector, or the item that starts with a text in a combo box."""
        widget = self._reach(name)
        if isinstance(widget, QtWidgets.QComboBox):
            box, index = widget, widget.findText(choice, Qt.MatchFlag.MatchStartsWith)
        else:
            box, index = widget.box, widget.nodes.index(choice)
        assert index >= 0, f"{name} does not offer {choice}"
        box.setCurrentIndex(index)
        box.activated.emit(index)

    def tick(self, name, *nodes):
        for node in nodes:
            self._reach(name).setCheckState(node, Qt.CheckState.Checked)

    def is_in_sight(self, name):
        """Whether all of it is drawn, without scrolling."""
        self.settle()
        widget = self.widget(name)
        return widget.isVisible() and widget.visibleRegion().boundingRect().height() == widget.height()

    def settle(self):
        for _ in range(10):  # layouts take a few turns of the event loop to reach their size
            QtWidgets.QApplication.processEvents()

    def open_all_sections(self):
        for section in native(self.panel.parent).findChildren(ctkCollapsibleButton):
            section.header.setChecked(True)
        self.settle()

    def create_in(self, name):
        return self._reach(name).addNode()

    def type(self, name, value):
        widget = self._reach(name)
        if isinstance(widget, QtWidgets.QDoubleSpinBox):
            widget.selectAll()
            QTest.keyClicks(widget, str(value))
        else:
            widget.edit.setText(str(value))

    def log(self):
        if not self.widget("logButton").isChecked():
            self.click("logButton")
        return self.widget("logView").toPlainText()

    def clipped_labels(self):
        self.open_all_sections()
        labels = [label for label in native(self.panel.parent).findChildren(QtWidgets.QLabel) if label.isVisible()]
        return [label.objectName() for label in labels if label.height() < label.heightForWidth(label.width())]

    def _reach(self, name):
        widget = parent = self.widget(name)
        while parent := parent.parentWidget():
            if isinstance(parent, ctkCollapsibleButton):
                parent.header.setChecked(True)
        assert self.can_use(name), f"{name} is hidden or disabled; {self.reads('problemLabel')}"
        return widget
