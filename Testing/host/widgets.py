"""The CTK and MRML widgets that the panel uses, with the originals' names, defaults and habits."""

import slicer
import vtk
from PySide6 import QtWidgets
from PySide6.QtCore import Property, Qt, Signal


def _stored(kind, name, default):
    return Property(
        kind, lambda self: vars(self).get(name, default), lambda self, value: vars(self).update({name: value})
    )


def _holding(parent, *children):
    layout = QtWidgets.QHBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    for child in children:
        layout.addWidget(child)


class ctkCollapsibleButton(QtWidgets.QWidget):
    """CTK, Libs/Widgets/ctkCollapsibleButton.h."""

    _HEADER_HEIGHT = 24

    def __init__(self, parent=None):
        super().__init__(parent)
        self.header = QtWidgets.QToolButton(self, checkable=True, checked=True)
        self.header.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.header.toggled.connect(self._fold)
        self.setContentsMargins(0, self._HEADER_HEIGHT, 0, 0)
        self._fold()

    def _fold(self):
        opened = self.header.isChecked()
        self.header.setArrowType(Qt.ArrowType.DownArrow if opened else Qt.ArrowType.RightArrow)
        self.setMaximumHeight(2**24 - 1 if opened else self._HEADER_HEIGHT)

    def resizeEvent(self, event):
        self.header.setGeometry(0, 0, self.width(), self._HEADER_HEIGHT)

    text = Property(str, lambda self: self.header.text(), lambda self, text: self.header.setText(text))
    collapsed = Property(
        bool, lambda self: not self.header.isChecked(), lambda self, on: self.header.setChecked(not on)
    )


class ctkPathLineEdit(QtWidgets.QWidget):
    """CTK, Libs/Widgets/ctkPathLineEdit.h. It signals every keystroke, except one that leaves it empty."""

    currentPathChanged = Signal(str)
    validInputChanged = Signal(bool)

    def __init__(self, parent=None):
        super().__init__(parent)
        self.edit = QtWidgets.QLineEdit()
        self._is_valid = False
        self.edit.textChanged.connect(self._tell)
        _holding(self, self.edit, QtWidgets.QToolButton(text="..."))

    def _tell(self, path):
        was_valid, self._is_valid = self._is_valid, bool(path)
        if path:
            self.currentPathChanged.emit(path)
        if bool(path) != was_valid:
            self.validInputChanged.emit(bool(path))

    currentPath = Property(str, lambda self: self.edit.text(), lambda self, path: self.edit.setText(path))
    nameFilters = _stored("QStringList", "_name_filters", [])
    showHistoryButton = _stored(bool, "_history", True)


class qMRMLNodeComboBox(QtWidgets.QWidget):
    """Slicer, Libs/MRML/Widgets/qMRMLNodeComboBox.h, with the filter of qMRMLSortFilterProxyModel.cxx.

    Like the original, it moves on to a neighbour when its node is removed, and signals that as any other change.
    Setting another node from code presses Enter in its list, which closes that and signals `nodeActivated`.
    """

    currentNodeChanged = Signal(object)
    nodeActivated = Signal(object)
    nodeAddedByUser = Signal(object)

    nodeTypes = _stored("QStringList", "_types", [])
    showChildNodeTypes = _stored(bool, "_child_types", True)
    noneEnabled = _stored(bool, "_none", False)
    noneDisplay = _stored(str, "_none_display", "None")
    addEnabled = _stored(bool, "_add", True)
    removeEnabled = _stored(bool, "_removable", True)
    renameEnabled = _stored(bool, "_rename", False)
    baseName = _stored(str, "_base_name", "")

    def __init__(self, parent=None):
        super().__init__(parent)
        self.nodes = []
        self._scene = None
        self._attributes = {}
        self._observations = []
        self.box = QtWidgets.QComboBox()
        self.box.setSizeAdjustPolicy(QtWidgets.QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.box.currentIndexChanged.connect(lambda: self.currentNodeChanged.emit(self.currentNode()))
        self.box.activated.connect(lambda: self.nodeActivated.emit(self.currentNode()))
        _holding(self, self.box)
        self.setEnabled(False)

    def addAttribute(self, node_type, attribute):
        self._attributes[node_type] = attribute

    def setMRMLScene(self, scene):
        for observed, tag in self._observations:
            observed.RemoveObserver(tag)
        self._observations, self._scene = [], scene
        self.setEnabled(scene is not None)
        if scene is not None:
            if self.noneEnabled:
                self._insert(None)
            self._observe(scene, scene.NodeAddedEvent, self._consider, 10)
            self._observe(scene, scene.NodeAboutToBeRemovedEvent, self._drop, -10)
            for node in scene.GetNodes():
                self._consider(node)

    def currentNode(self):
        return self.nodes[self.box.currentIndex()] if self.box.currentIndex() >= 0 else None

    def setCurrentNode(self, node):
        if node is None or node not in self.nodes:
            self.box.setCurrentIndex(0 if self.noneEnabled else -1)
        elif node is not self.currentNode():
            self.box.hidePopup()
            self.box.setCurrentIndex(self.nodes.index(node))
            self.nodeActivated.emit(node)

    def addNode(self):
        """What choosing "Create new" does."""
        assert self.addEnabled
        node = self._scene.AddNewNodeByClass(self.nodeTypes[0], self._scene.GenerateUniqueName(self.baseName))
        self.setCurrentNode(node)
        self.nodeAddedByUser.emit(node)
        return node

    def _observe(self, observed, event, method, priority):
        callback = vtk.calldata_type(vtk.VTK_OBJECT)(lambda caller, event, node: method(node))
        self._observations.append((observed, observed.AddObserver(event, callback, priority)))

    def _consider(self, node):
        if any(node.IsA(kind) if self.showChildNodeTypes else node.GetClassName() == kind for kind in self.nodeTypes):
            self._update(node)
            tag = node.AddObserver(vtk.vtkCommand.ModifiedEvent, lambda caller, event: self._update(caller))
            self._observations.append((node, tag))

    def _update(self, node):
        attribute = self._attributes.get(node.GetClassName())
        if node.GetHideFromEditors() or (attribute and node.GetAttribute(attribute) is None):
            self._remove(node)
        elif node in self.nodes:
            self.box.setItemText(self.nodes.index(node), node.GetName())
        else:
            self._insert(node)

    def _insert(self, node):
        self.nodes.append(node)
        self.box.addItem(self.noneDisplay if node is None else node.GetName())

    def _remove(self, node):
        if node in self.nodes:
            index = self.nodes.index(node)
            del self.nodes[index]
            self.box.removeItem(index)

    def _drop(self, node):
        self._remove(node)
        for observed, tag in self._observations:
            if observed is node:
                node.RemoveObserver(tag)
        self._observations = [pair for pair in self._observations if pair[0] is not node]


class qMRMLCheckableNodeComboBox(qMRMLNodeComboBox):
    """Slicer, Libs/MRML/Widgets/qMRMLCheckableNodeComboBox.h."""

    checkedNodesChanged = Signal()

    def __init__(self, parent=None):
        super().__init__(parent)
        self._checked = set()

    def checkedNodes(self):
        return [node for node in self.nodes if node in self._checked]

    def setCheckState(self, node, state):
        (self._checked.add if state == Qt.CheckState.Checked else self._checked.discard)(node)
        self.checkedNodesChanged.emit()

    def _remove(self, node):
        self._checked.discard(node)
        super()._remove(node)


IN_DESIGNER = (ctkCollapsibleButton, ctkPathLineEdit, qMRMLNodeComboBox, qMRMLCheckableNodeComboBox)


class ModulePanel(QtWidgets.QScrollArea):
    """Slicer, Base/QTGUI/qSlicerModulePanel.cxx, at its usual width, and as tall as on a screen of 1366 x 768."""

    def __init__(self, module_widget):
        super().__init__(widgetResizable=True)
        self._module_widget, self._leaked = module_widget, []
        self.setWidget(QtWidgets.QWidget())
        QtWidgets.QVBoxLayout(self.widget()).addWidget(module_widget)
        self.resize(370, 380)
        self.show()

    def take_out_and_put_back(self):
        """The old layout item is never deleted, so Qt goes on telling it, not the new one, that its height is stale."""
        self._leaked.append(self.widget().layout().takeAt(0))
        self._module_widget.setParent(None)
        self.widget().layout().addWidget(self._module_widget)
        self._module_widget.show()


class LayoutManager:
    """Slicer, Libs/MRML/Widgets/qMRMLLayoutManager.h and qMRMLSliceWidget.h, on the real layout and slice logic."""

    __slots__ = ("_application_logic", "_layout_logic", "_slice_logics")

    def __init__(self, application_logic):
        self._application_logic = application_logic
        self._slice_logics = {}
        self._layout_logic = slicer.vtkMRMLLayoutLogic()
        self._layout_logic.SetMRMLScene(slicer.mrmlScene)
        application_logic.SetSliceLogics(vtk.vtkCollection())
        self.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)

    @property
    def layout(self):
        return self._layout_logic.GetLayoutNode().GetViewArrangement()

    def setLayout(self, layout):
        self._layout_logic.GetLayoutNode().SetViewArrangement(layout)
        for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
            if view.GetLayoutName() not in self._slice_logics:
                logic = self._slice_logics[view.GetLayoutName()] = slicer.vtkMRMLSliceLogic()
                logic.SetMRMLApplicationLogic(self._application_logic)
                logic.SetMRMLScene(slicer.mrmlScene)
                logic.SetSliceNode(view)
                logic.ResizeSliceNode(256, 256)
                self._application_logic.GetSliceLogics().AddItem(logic)

    def mrmlSliceLogics(self):
        return self._application_logic.GetSliceLogics()

    def sliceWidget(self, name):
        return _SliceWidget(self._slice_logics[name]) if name in self._slice_logics else None


class _SliceWidget:
    __slots__ = ("mrmlSliceCompositeNode", "mrmlSliceNode", "sliceLogic")

    def __init__(self, logic):
        self.sliceLogic = lambda: logic
        self.mrmlSliceNode = logic.GetSliceNode
        self.mrmlSliceCompositeNode = logic.GetSliceCompositeNode
