"""The panel's two scrolling areas, which keep its buttons and messages in sight on a screen of any height.

Neither asks Slicer for height, so Slicer's own scroll area has nothing to scroll. The messages get the height that
their text needs, as far as there is any, and the form gets the rest.
"""

from __future__ import annotations

from typing import Any

import qt


class AreaFitter(qt.QObject):
    """Keeps a scroll area as wide as its page needs and, with `hugs`, no taller."""

    def __init__(self, area: Any, hugs: bool = False) -> None:
        super().__init__(area)
        self._area, self._hugs = area, hugs
        area.widget().installEventFilter(self)

    def eventFilter(self, page: Any, event: Any) -> bool:
        if event.type() in (qt.QEvent.LayoutRequest, qt.QEvent.Resize):
            area, bar_width = self._area, self._area.verticalScrollBar().sizeHint.width()
            area.minimumWidth = page.minimumSizeHint.width() + bar_width
            if self._hugs:  # as if beside the scroll bar, which once there would make the text need it
                area.maximumHeight = max(page.layout().totalHeightForWidth(area.width - bar_width), area.minimumHeight)
        return False
