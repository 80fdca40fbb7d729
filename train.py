"""`superres train`, for a Python that lacks that command. All of these take the same options:

    python train.py DATA -o RUN
    PythonSlicer train.py DATA -o RUN
    Slicer --no-main-window --python-script train.py DATA -o RUN

Slicer reads this file in the system's encoding, so it must stay ASCII.
"""

import sys
import traceback
from pathlib import Path


def main() -> int:
    # Slicer keeps running after a script returns or raises, so every path must end in sys.exit.
    try:
        sys.path.insert(0, str(Path(__file__).resolve().parent))
        from SuperResolutionLib.worker import old_numpy, relay

        words = sys.argv[2:] if sys.argv[1:2] == ["--"] else sys.argv[1:]
        if relay.is_inside_application():
            return relay.run_in_child(__file__, words)
        relay.follow_application()
        sys.path[:0] = old_numpy.paths()
        from SuperResolutionLib.cli.main import main as superres

        return superres(["train", *words])
    except ModuleNotFoundError as error:
        print(
            f"superres: {error.name} is not installed. In Slicer, open the SuperResolution module and let it install "
            "what it needs; elsewhere, install this folder with pip.",
            file=sys.stderr,
        )
    except KeyboardInterrupt:
        return 130
    except Exception:
        traceback.print_exc()
    return 1


if __name__ == "__main__":
    sys.exit(main())
