"""Volume selectors of which there is always one more than the user has filled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import slicer

from .selection import SCALAR_VOLUME
from .settings import NumberedRoles


class SelectorList:
    def __init__(
        self, holder: Any, roles: NumberedRoles, texts: tuple[str, str], least: int, adopt: Callable[[str, Any], None]
    ) -> None:
        """`texts` are an empty selector's and the tool tip. `adopt` is given each new selector after its role."""
        self._holder, self._roles, self._texts, self._least, self._adopt = holder, roles, texts, least, adopt
        self._selectors: list[Any] = []

    def show(self, parameters: Any) -> None:
        after_last = max(self._roles.chosen(parameters), default=0) + 2 - self._roles.first
        wanted = max(self._least, after_last)
        while len(self._selectors) < wanted:
            selector = slicer.qMRMLNodeComboBox()
            selector.nodeTypes = [SCALAR_VOLUME]
            selector.showChildNodeTypes = selector.addEnabled = selector.removeEnabled = False
            selector.noneEnabled = True
            selector.noneDisplay, selector.toolTip = self._texts
            self._holder.layout().addWidget(selector)
            self._adopt(self._roles.role(self._roles.first + len(self._selectors)), selector)
            self._selectors.append(selector)
        for number, selector in enumerate(self._selectors):
            selector.visible = number < wanted
