"""The application around the scene: `slicer.app`, the module loader, the launcher, dialogs and pip."""

import importlib.util
import os
import re
import sys
import time
import traceback
from pathlib import Path
from types import ModuleType, SimpleNamespace

import slicer
import vtk
from PySide6 import QtCore, QtWidgets

from ..programs import make_program
from . import scripted
from .pythonqt import constructor, make_qt_module, wrap
from .widgets import LayoutManager, ModulePanel, qMRMLNodeComboBox

CHECKOUT_MODULE = Path(__file__).resolve().parents[2] / "SuperResolution" / "SuperResolution.py"

# Like CTK's launcher: Python is a child that shares the streams and gets no signals, and any death is exit code 1.
_LAUNCHER = """
if sys.platform != "win32":
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
os.environ.update(STARTED_BY_LAUNCHER="1", PYTHONNOUSERSITE="1")
sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]) != 0)
"""

# MRML caches hierarchy items by their node's address. It says this, and recovers, when a new node gets a freed one's.
_STALE_CACHE = re.compile(r"ERROR: In vtkMRMLSubjectHierarchyNode.cxx.*\n.*DataNodeCache inconsistency found")


class Host:
    """One for a process, as there is one application. What the module asks of the user or of pip is recorded here."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.temporary = self.folder / "temporary files"
        self.temporary.mkdir()
        self.exceptions = []
        """Raised in slots and observers, where Slicer would only print them."""
        self.after_startup, self.samples, self.module_panels = [], {}, {}
        self.forget_records()
        self._qt = QtWidgets.QApplication.instance() or QtWidgets.QApplication(["host"])
        self._vtk_output = vtk.vtkStringOutputWindow()
        vtk.vtkOutputWindow.SetInstance(self._vtk_output)
        self._vtk_output_read = 0
        self._make_scene()
        self._make_modules()
        slicer.app = _Application(self, LayoutManager(self._application_logic))
        launcher = make_program(self.folder / "bin" / "PythonSlicer", _LAUNCHER)
        os.environ["PATH"] = f"{launcher.parent}{os.pathsep}{os.environ['PATH']}"
        os.environ["SET_BY_SLICER"] = "1"
        sys.excepthook = lambda *error: self.exceptions.append("".join(traceback.format_exception(*error)))

    def forget_records(self):
        self.questions, self.accepts = [], True
        self.pip_calls, self.on_pip = [], lambda arguments: None
        self.chosen_path = ""
        """What the user picks in the next file dialogs; empty if they cancel."""
        self.dicom_values = {}
        """(instance UID, tag) to text."""
        self.dicom_files = {}
        """Instance UID to path."""

    def load_module(self, path=CHECKOUT_MODULE):
        """Only the module's own folder joins the path (qSlicerScriptedLoadableModuleFactory.cxx)."""
        sys.path.insert(0, str(path.parent))
        specification = importlib.util.spec_from_file_location(path.stem, path)
        self.module = sys.modules[path.stem] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(self.module)
        self.description = scripted.ModuleDescription()
        getattr(self.module, path.stem)(self.description)
        while self.after_startup:
            self.after_startup.pop()()
        return self.module

    def open_panel(self):
        module_widget = QtWidgets.QWidget()
        QtWidgets.QVBoxLayout(module_widget).setContentsMargins(0, 0, 0, 0)
        panel = self.module.SuperResolutionWidget(wrap(module_widget))
        panel.setup()
        self.module_panels[panel] = ModulePanel(module_widget)
        panel.enter()
        return panel

    def leave_and_return(self, panel):
        panel.exit()
        self.module_panels[panel].take_out_and_put_back()
        panel.enter()

    def close_panel(self, panel):
        panel.cleanup()
        window = self.module_panels.pop(panel)
        for selector in window.findChildren(qMRMLNodeComboBox):
            selector.setMRMLScene(None)
        window.deleteLater()
        self._qt.sendPostedEvents(None, QtCore.QEvent.Type.DeferredDelete)

    def quit(self, panel):
        """The main window notes its layout before the modules are unloaded (qSlicerMainWindow::closeEvent)."""
        panel.exit()
        slicer.app.userSettings().setValue("MainWindow/layout", slicer.app.layoutManager().layout)
        self.close_panel(panel)

    def run_until(self, condition, timeout=600):
        """Turn the event loop, as the application does."""
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            loop = QtCore.QEventLoop()
            QtCore.QTimer.singleShot(10, loop.quit)
            loop.exec()

    def take_complaints(self):
        """Exceptions, and VTK's errors and warnings, since the last call."""
        output = self._vtk_output.GetOutput()
        complaints = [*self.exceptions, *filter(None, [_STALE_CACHE.sub("", output[self._vtk_output_read :]).strip()])]
        self.exceptions, self._vtk_output_read = [], len(output)
        return complaints

    def _make_scene(self):
        scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        application = self._application_logic = slicer.vtkSlicerApplicationLogic()
        application.SetMRMLScene(scene)
        application.SetTemporaryPath(str(self.folder))
        cache, io = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
        cache.SetRemoteCacheDirectory(str(self.folder / "cache"))
        io.SetCacheManager(cache)
        scene.SetCacheManager(cache)
        scene.SetDataIOManager(io)
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
        self.logics = {
            "Colors": slicer.vtkMRMLColorLogic(),
            "Volumes": slicer.vtkSlicerVolumesLogic(),
            "Markups": slicer.vtkSlicerMarkupsLogic(),
            "Sequences": slicer.vtkSlicerSequencesLogic(),
            "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic(),
        }
        for name, logic in self.logics.items():
            logic.SetMRMLApplicationLogic(application)
            logic.SetMRMLScene(scene)
            application.SetModuleLogic(name, logic)
        scene.AddObserver(scene.NodeAddedEvent, _add_to_hierarchy)
        scene.AddObserver(scene.NodeAboutToBeRemovedEvent, _remove_from_hierarchy)

    def _make_modules(self):
        def module(name, **members):
            made = sys.modules[name] = ModuleType(name)
            vars(made).update(members)

        def pip_install(requirements):
            self.pip_calls.append(requirements)
            self.on_pip(requirements)

        def register_sample(category, sampleName, uris, fileNames, thumbnailFileName, customDownloader):
            """Modules/Scripted/SampleData/SampleData.py"""
            assert len(uris) == len(fileNames) and Path(thumbnailFileName).is_file()
            self.samples[sampleName] = lambda: customDownloader(SimpleNamespace(sampleName=sampleName, uris=uris))

        module("SampleData", SampleDataLogic=SimpleNamespace(registerCustomSampleDataSource=register_sample))
        sys.modules["qt"] = qt = make_qt_module()
        qt.QFileDialog = lambda *arguments: _FileDialog(self)
        vars(qt.QFileDialog).update(AcceptSave=1, getExistingDirectory=lambda parent, title: self.chosen_path)
        slicer.qMRMLNodeComboBox = constructor(qMRMLNodeComboBox)
        slicer.modules = SimpleNamespace()
        sys.modules["slicer.ScriptedLoadableModule"] = scripted
        module("ctk", ctkMessageBox=lambda parent: _MessageBox(self))
        module("slicer.i18n", tr=lambda text: text, translate=lambda context, text: text)
        module("slicer.packaging", pip_install=pip_install)  # behind slicer.util.pip_install, which 5.10 has too


@vtk.calldata_type(vtk.VTK_OBJECT)
def _add_to_hierarchy(scene, event, node):
    """As qSlicerSubjectHierarchyPluginLogic::onNodeAdded does."""
    if node.IsA("vtkMRMLVolumeNode") and not node.GetHideFromEditors() and not scene.IsImporting():
        hierarchy = slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(scene)
        hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _remove_from_hierarchy(scene, event, node):
    """As qSlicerSubjectHierarchyPluginLogic::onNodeAboutToBeRemoved does."""
    if node.IsA("vtkMRMLVolumeNode"):
        for hierarchy in slicer.util.getNodesByClass("vtkMRMLSubjectHierarchyNode"):
            if item := hierarchy.GetItemByDataNode(node):
                hierarchy.RemoveItem(item, False, False)


class _Application:
    """Base/QTCore/qSlicerCoreApplication.h and Base/QTGUI/qSlicerApplication.h."""

    applicationName = "Slicer"

    def __init__(self, host, layout_manager):
        self.temporaryPath = str(host.temporary)
        self.slicerUserSettingsFilePath = str(host.folder / "settings" / "Slicer.ini")
        settings = wrap(QtCore.QSettings(self.slicerUserSettingsFilePath, QtCore.QSettings.Format.IniFormat))
        module_manager = wrap(QtCore.QObject())
        environment = QtCore.QProcessEnvironment.systemEnvironment()
        database = SimpleNamespace(  # CTK, Libs/DICOM/Core/ctkDICOMDatabase.h
            isOpen=True,
            instanceValue=lambda uid, tag: host.dicom_values.get((uid, tag.upper()), ""),
            fileForInstance=lambda uid: host.dicom_files.get(uid, ""),
        )
        self.connect = lambda signal, slot: {"startupCompleted()": host.after_startup}[signal].append(slot)
        settings.setValue("SuperResolution/CompanionsOffered", "yes")  # as after the first use
        self.userSettings = lambda: settings
        self.moduleManager = lambda: module_manager
        self.layoutManager = lambda: layout_manager
        self.startupEnvironment = lambda: wrap(QtCore.QProcessEnvironment(environment))
        self.dicomDatabase = lambda: database
        self.processEvents = lambda: QtWidgets.QApplication.processEvents()
        self.testingEnabled = lambda: False
        self.topLevelWidgets = lambda: ()


class _FileDialog:
    __slots__ = ("acceptMode", "connect", "defaultSuffix", "deleteLater", "exec_", "selectedFiles")

    def __init__(self, host):
        self.connect = lambda signal, slot: {"filterSelected(QString)": True}[signal]
        self.exec_, self.selectedFiles = lambda: bool(host.chosen_path), lambda: (host.chosen_path,)
        self.deleteLater = lambda: None


class _MessageBox:
    def __init__(self, host):
        self._host = host
        self.text = ""

    def deleteLater(self):
        """There is no window to delete."""

    def exec_(self):
        self._host.questions.append(self.text)
        buttons = QtWidgets.QMessageBox.StandardButton
        return buttons.Ok if self._host.accepts else buttons.Cancel
