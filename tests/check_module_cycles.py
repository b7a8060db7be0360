"""Fails if the modules of a workspace crate import each other in a cycle.

The check runs on files, and again on sibling modules with each directory collapsed into one node.
A re-export is followed to the file that defines the item. Test modules are ignored.
"""

import re
import sys
import tomllib
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ModulePath = tuple[str, ...]
ImportGraph = dict[ModulePath, set[ModulePath]]

ROOT = Path(__file__).parents[1]
COMMENT_OR_LITERAL = re.compile(r'''//[^\n]*|r(#+)".*?"\1|'\\?"'|"(?:\\.|[^"\\])*"''', re.DOTALL)
TEST_MODULE = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{.*", re.DOTALL | re.MULTILINE)
USE_DECLARATION = re.compile(r"(pub(?:\([^)]*\))? )?\buse ([^;]+);")
INLINE_PATH = re.compile(r"(?<![\w:$])[a-z_]\w*(?:::\w+)+")


def expand_use_tree(tree: str) -> Iterator[tuple[ModulePath, str]]:
    """Yields each path in `tree`, and the name that it binds."""
    prefixes: list[ModulePath] = [()]
    for text, delimiter in re.findall(r"([^{},]*)([{},]|$)", tree):
        path_text, _, alias = text.strip().partition(" as ")
        path = prefixes[-1] + tuple(filter(None, path_text.split("::")))
        if delimiter == "{":
            prefixes.append(path)
            continue
        if path_text:
            path = path[:-1] if path[-1] == "self" else path
            yield path, alias or path[-1]
        if delimiter == "}":
            prefixes.pop()


def collapse_directories(graph: ImportGraph) -> ImportGraph:
    """Replaces each import with an edge between the two sibling modules that contain its ends."""
    collapsed: ImportGraph = {}
    for importer, imports in graph.items():
        for imported in imports:
            for depth, (left, right) in enumerate(zip(importer, imported, strict=False), start=1):
                if left != right:
                    collapsed.setdefault(importer[:depth], set()).add(imported[:depth])
                    break
    return collapsed


def find_cycles(graph: ImportGraph) -> Iterator[list[ModulePath]]:
    """Yields a cycle and removes one of its edges, until a copy of `graph` is acyclic."""
    remaining = {module: sorted(imports) for module, imports in graph.items()}
    while True:
        try:
            TopologicalSorter(remaining).prepare()
            return
        except CycleError as error:
            cycle = error.args[1][::-1]
            remaining[cycle[-2]].remove(cycle[-1])
            yield cycle


class Crate:
    def __init__(self, source_directory: Path) -> None:
        self.source_directory = source_directory.relative_to(ROOT)
        self.files: dict[ModulePath, Path] = {}
        self.bindings: dict[ModulePath, dict[str, ModulePath]] = {}
        self.used_paths: dict[ModulePath, list[ModulePath]] = {}
        for file in sorted(source_directory.rglob("*.rs")):
            parts = file.relative_to(source_directory).with_suffix("").parts
            if "tests" not in parts:
                self.add_module(parts[:-1] if parts[-1] in {"lib", "main", "mod"} else parts, file)

    def add_module(self, module: ModulePath, file: Path) -> None:
        source = TEST_MODULE.sub("", COMMENT_OR_LITERAL.sub("", file.read_text()))
        inline_paths = INLINE_PATH.findall(USE_DECLARATION.sub("", source))
        self.files[module] = file.relative_to(ROOT)
        self.used_paths[module] = [tuple(path.split("::")) for path in inline_paths]
        self.bindings[module] = {}
        for visibility, tree in USE_DECLARATION.findall(source):
            for path, name in expand_use_tree(tree):
                self.bindings[module][name] = path
                if not visibility:
                    self.used_paths[module].append(path)

    def resolve_path(self, module: ModulePath, path: ModulePath) -> ModulePath | None:
        """Returns the module that defines `path`, or None if it is in another crate."""
        for index, segment in enumerate(path):
            binding = self.bindings[module].get(segment)
            if segment in {"crate", "super", "self"}:
                module = {"crate": (), "super": module[:-1], "self": module}[segment]
            elif (*module, segment) in self.files:
                module = (*module, segment)
            elif binding and binding[0] != segment:
                return self.resolve_path(module, binding + path[index + 1 :])
            else:
                return module if index > 0 else None
        return module

    def is_directory(self, module: ModulePath) -> bool:
        return any(other[:-1] == module for other in self.files)

    def format_collapsed_node(self, module: ModulePath) -> str:
        suffix = "/" if self.is_directory(module) else ".rs"
        return f"{self.source_directory.joinpath(*module)}{suffix}"

    def describe_cycles(self) -> Iterator[str]:
        graph = {
            module: {
                target
                for path in paths
                if (target := self.resolve_path(module, path)) is not None and target != module
            }
            for module, paths in self.used_paths.items()
        }
        for cycle in find_cycles(graph):
            yield "import cycle: " + " -> ".join(str(self.files[module]) for module in cycle)
        for cycle in find_cycles(collapse_directories(graph)):
            # A cycle without a directory is a cycle between files, which is reported above.
            if any(map(self.is_directory, cycle)):
                yield "directory cycle: " + " -> ".join(map(self.format_collapsed_node, cycle))


def main() -> int:
    members = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    crates = [Crate(ROOT / member / "src") for member in [".", *members]]
    cycles = [cycle for crate in crates for cycle in crate.describe_cycles()]
    for cycle in cycles:
        print(cycle)
    return 1 if cycles else 0


if __name__ == "__main__":
    sys.exit(main())
