#!/usr/bin/env python3
"""Lists the #include lines that violate the layering of docs/architecture.md. Exits with 1 if there is one."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# A layer may include itself and those with a lower rank. "ferry" is include/ferry.
LAYER_RANKS = {
    "ferry": 0, "core": 1, "platform": 2, "pattern": 3, "plan": 4, "stats": 5, "report": 6, "topology": 7,
    "backends": 8, "measure": 8, "analysis": 9, "commands": 10, "cli": 11,
}
# Back ends only move data: sampling, statistics and expected rates belong to the layers above.
LAYERS_HIDDEN_FROM_BACKENDS = {"stats", "report"}
REGISTRY_HEADER = PurePosixPath("backends/registry.h")
REGISTRY_SOURCE = PurePosixPath("backends/registry.cpp")
INCLUDE = re.compile(r'\s*#\s*include\s*(?:"(?P<quoted>[^"]+)"|<(?P<public>ferry/[^>]+)>)')


def find_backend(path: PurePosixPath) -> str | None:
    return path.parts[1] if path.parts[0] == "backends" and len(path.parts) > 2 else None


def find_violation(source: PurePosixPath, header: PurePosixPath) -> str | None:
    """Both paths are relative to src/ or include/."""
    source_layer, header_layer = source.parts[0], header.parts[0]
    if ".." in header.parts or header_layer not in LAYER_RANKS:
        return "the path must begin with a layer's directory"
    if source_layer != header_layer and LAYER_RANKS[header_layer] >= LAYER_RANKS[source_layer]:
        return f"{source_layer} must not depend on {header_layer}"
    if find_backend(source) and (header_layer in LAYERS_HIDDEN_FROM_BACKENDS or header == REGISTRY_HEADER):
        return f"a back end must not depend on {header.name if header == REGISTRY_HEADER else header_layer}"
    # A mapped window is no Device, so its command uses that back end directly.
    own_backend = "window" if source.parts[:2] == ("commands", "window") else find_backend(source)
    if find_backend(header) not in (None, own_backend) and source != REGISTRY_SOURCE:
        return f"only {REGISTRY_SOURCE} may name the back end {find_backend(header)}"
    return None


def list_violations(root: Path) -> Iterator[str]:
    for directory in (root / "include", root / "src"):
        for path in sorted(directory.glob("*/**/*")):
            if path.suffix not in (".h", ".cpp", ".cu"):
                continue
            source = PurePosixPath(path.relative_to(directory))
            if source.parts[0] not in LAYER_RANKS:
                yield f"{path}: the directory {source.parts[0]} is not a layer"
                continue
            for line_number, line in enumerate(path.read_text().splitlines(), start=1):
                match = INCLUDE.match(line)
                # The build generates the .inc files.
                if not match or (header := PurePosixPath(match["quoted"] or match["public"])).suffix == ".inc":
                    continue
                if violation := find_violation(source, header):
                    yield f"{path}:{line_number}: {header}: {violation}"


def main() -> int:
    violations = list(list_violations(Path(sys.argv[1] if len(sys.argv) > 1 else ".")))
    for violation in violations:
        print(violation)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
