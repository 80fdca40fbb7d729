"""Keeping the panel tall enough for its wrapped text.

Once a module has been left, Slicer's scroll area goes on using the height that the module had when it came back, and
squeezes any text that appears later. It does respect a minimum height.
"""

from __future__ import annotations

from typing import Any

import qt


class HeightKeeper(qt.QObject):
    def __init__(self, page: Any) -> None:
        super().__init__(page)
        page.installEventFilter(self)

    def eventFilter(self, page: Any, event: Any) -> bool:
        if event.type() in (qt.QEvent.LayoutRequest, qt.QEvent.Resize):
            page.minimumHeight = max(page.layout().totalHeightForWidth(page.width), 0)
        return False
