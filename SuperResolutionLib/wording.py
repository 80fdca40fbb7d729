"""The library's messages name options as the command line does. This restates them for a caller in Python."""

from __future__ import annotations

import re
from collections.abc import Collection

from .request import CONTENTS, DEVICES, INR_PRESETS, METHODS, PROFILES

_WORDS = "|".join({*CONTENTS, *DEVICES, *INR_PRESETS, *METHODS, *PROFILES, "grey"})
_NUMBER = r"\d+(?:\.\d+)?"
_FLAG = re.compile(
    r"(?<![^\s(])--(?P<no>no-)?(?P<name>[a-z]+(?:-[a-z]+)*)(?!\w|\.\w)"
    rf"(?: (?:(?P<word>{_WORDS})\b|(?P<numbers>{_NUMBER}(?:,{_NUMBER})*)|MM or I,J,K|[A-Z]{{2,}}\b))?"
)


def with_arguments(message: str, arguments: Collection[str]) -> str:
    """'--content scan' becomes 'content="scan"', if `arguments` has that name."""

    def restated(flag: re.Match[str]) -> str:
        name = flag["name"].replace("-", "_")
        if name not in arguments:
            return f"the command line's option '{flag[0][2:]}'"
        if flag["no"]:
            return f"{name}=False"
        if flag["word"]:
            return f'{name}="{flag["word"]}"'
        numbers = flag["numbers"] or ""
        return f"{name}=({numbers.replace(',', ', ')})" if "," in numbers else f"{name}={numbers}"

    return re.sub(r"-o NAME\S+", r"the command line's \g<0>", _FLAG.sub(restated, message))
