"""The SuperResolution module of 3D Slicer. Slicer finds these four classes by their names."""

import sys
from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# The library and the resources lie beside this file once installed, and one folder up in a checkout.
_HERE = Path(__file__).resolve().parent
_ROOT = _HERE if (_HERE / "SuperResolutionLib").is_dir() else _HERE.parent
if str(_ROOT) not in sys.path:
    sys.path.insert(0, str(_ROOT))

from SuperResolutionGui import ICON, sample_data  # noqa: E402
from SuperResolutionGui.logic import Logic  # noqa: E402
from SuperResolutionGui.panel import Panel  # noqa: E402
from SuperResolutionGui.self_test import SelfTest  # noqa: E402


class SuperResolution(ScriptedLoadableModule):
    def __init__(self, parent: "qt.QObject") -> None:
        super().__init__(parent)
        parent.title = _("Super Resolution")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Filtering")]
        parent.contributors = ["The SuperResolution contributors"]
        parent.icon = qt.QIcon(str(ICON))
        parent.helpText = _(
            "Makes a coarse CT or MRI sharp, or merges the axial, coronal and sagittal series of one exam into one "
            "sharp volume. Pick a volume and press Apply. <b>Preview</b> tries a small block first, and <b>Check on "
            "this scan</b> measures whether the method suits your data. Everything is computed on this computer."
            "<p>This is research software, not a medical device. The result is an estimate: read it beside the "
            "original scan.</p>"
        )
        parent.acknowledgementText = _(
            "The methods follow the papers on MTVNet and on two-factor implicit neural representations. "
            "The model card in the documentation credits the scans that the weights were trained on."
        )
        slicer.app.connect("startupCompleted()", sample_data.register)
        slicer.app.connect("startupCompleted()", _offer_dicom_export)


def _offer_dicom_export() -> None:
    if hasattr(slicer.modules, "dicom"):  # Slicer can be built or started without it
        from SuperResolutionGui import dicom_plugin

        dicom_plugin.register()


class SuperResolutionLogic(Logic):
    """The module's jobs, for scripts: `SuperResolutionLogic().process(volumeNode, scale=2)`."""


class SuperResolutionWidget(Panel):
    logic_class = SuperResolutionLogic


class SuperResolutionTest(SelfTest):
    logic_class = SuperResolutionLogic
