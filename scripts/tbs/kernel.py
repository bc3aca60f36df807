# SPDX-License-Identifier: GPL-2.0-only
"""The guest kernels: a pristine vmlinux with stock or patched modules.

The series changes only modules, so they are built as external modules and
an edit never costs a kernel build.
"""

import contextlib
import dataclasses
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from . import compat, plain, series, sources, util, vmlinux
from .series import File, Git
from .util import Error

FLAVOURS = ("patched", "stock", "debug", "7.1")
DRIVERS = ("drivers/thunderbolt/", "drivers/net/thunderbolt/")
HEADERS = ("include/linux/thunderbolt", "include/uapi/linux/thunderbolt")
NOT_COMPILED = ("Documentation/", "tools/", "MAINTAINERS")

Sources = dict[str, File]


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A kernel that is ready to boot."""

    flavour: str
    release: str
    image: Path
    vmlinux: Path
    # Holds lib/modules/RELEASE, as "modprobe -d" expects.
    root: Path

    @property
    def modules(self) -> Path:
        """The directory that the guest sees as /lib/modules/RELEASE."""
        return self.root / "lib/modules" / self.release


def check_modular(paths: Iterable[str]) -> None:
    """Refuse changes that a build of the modules alone would leave out."""
    outside = [path for path in paths
               if not path.startswith(DRIVERS + HEADERS + NOT_COMPILED)]
    if outside:
        raise Error("only the Thunderbolt modules are built from the series, "
                    "so the guests would run without its changes to:\n"
                    + util.tail("\n".join(outside)))


def _read(tree: Path) -> Sources:
    paths = [path for folder in DRIVERS
             for path in util.files_under(tree / folder)
             if re.fullmatch(r"Makefile|Kbuild|[^.]+\.[ch]", path.name)]
    paths += [path for stem in HEADERS for path in tree.glob(f"{stem}*.h")]
    return {str(path.relative_to(tree)): File(path.read_bytes())
            for path in paths}


def module_sources(tree: Path | None = None) -> Sources:
    """Collect the modules' sources from the patches, or from a work tree."""
    if tree is None:
        util.need_packages(["git"])
        patches = series.load(util.ROOT)
        check_modular(series.paths(patches))
        files = _read(sources.linux_source())
        for path, file in series.result(patches,
                                        sources.linux_source()).items():
            files.pop(path, None)
            if file and path.startswith(DRIVERS + HEADERS):
                files[path] = file
    else:
        if sources.linux_version(tree) is None:
            raise Error(f"{tree} is not a Linux source tree")
        git = Git(tree)
        if (tree / ".git").exists() and git("tag", "--list", "base"):
            check_modular(git("--no-optional-locks", "diff", "--name-only",
                              "-z", "base", "--").split("\0")[:-1])
        files = _read(tree)
    return files | {plain.kernel_path(name): file for name, file in
                    plain.in_checkout(util.ROOT).items()
                    if name.startswith("kunit/")}


def _kbuild(options: dict[str, str], debug: bool = False) -> File:
    """Write the top makefile, which stands in for the series' Kconfig."""
    lines = ["NOSTDINC_FLAGS += -I$(src)/include -I$(src)/include/uapi",
             f"obj-m += {' '.join(DRIVERS)}"]
    for name, value in options.items():
        if value != "n":
            macro = f"{name}_MODULE" if value == "m" else name
            lines += [f"export {name} := {value}",
                      f"subdir-ccflags-y += -D{macro}="
                      f"{1 if value in ('y', 'm') else value}"]
    if debug:
        lines.append("subdir-ccflags-y += -g1")
    return File("".join(f"{line}\n" for line in lines).encode())


def key(files: Sources) -> str:
    """Make a cache key from files' names, modes and contents."""
    return util.digest(*(util.digest(path, str(file.executable), file.data)
                         for path, file in sorted(files.items())))


@contextlib.contextmanager
def staged(base: Path, files: Sources, user: str,
           linux: sources.Project = sources.LINUX
           ) -> Iterator[tuple[Path, list[str | Path]]]:
    """Update a lasting copy of the sources; yield it and its make command."""
    with util.work_dir(f"modules-{base.name}-{util.digest(user)}") as folder:
        listing = folder / "files.json"
        if listing.exists():
            for path in set(json.loads(listing.read_text())) - set(files):
                (folder / path).unlink(missing_ok=True)
        File(json.dumps(list(files)).encode()).write(listing)
        (folder / "include/uapi").mkdir(parents=True, exist_ok=True)
        for path, file in files.items():
            file.write(folder / path)
        yield folder, [*vmlinux.make(base / "build", linux), f"M={folder}",
                       "W=1"]


def buildable(debug: bool, tree: Path | None = None) -> Sources:
    """Return all that staged() needs for one flavour's modules."""
    return module_sources(tree) | {
        "Kbuild": _kbuild(vmlinux.fragment("series", debug), debug)}


def portable(tests: bool, tree: Path | None = None) -> Sources:
    """Return the same with the layer that Linux 7.1 and 7.2 need."""
    top = _kbuild(compat.OPTIONS | vmlinux.fragment("series", tests))
    return compat.add_layer(module_sources(tree)) | {
        "Kbuild": File(top.data + b"\n" + compat.read("Kbuild"))}


def _patched_root(base: Path, release: str, flavour: str,
                  tree: Path | None) -> Path:
    if flavour == "7.1":
        linux, files = sources.LINUX_7_1, portable(True, tree)
    else:
        linux, files = sources.LINUX, buildable(flavour == "debug", tree)

    def fill(root: Path) -> None:
        shutil.copytree(base / "root", root, dirs_exist_ok=True,
                        ignore=shutil.ignore_patterns("thunderbolt"),
                        copy_function=lambda old, new: os.link(old, new)
                        if old.endswith(".ko") else shutil.copy(old, new))
        with staged(base, files, str(tree or util.ROOT),
                    linux) as (folder, make):
            log = util.step(f"Building the {flavour} modules",
                            [*make, "--silent", "modules"],
                            env=vmlinux.ENVIRONMENT)
            if log.strip():
                util.say(log.rstrip())
            for name in (folder / "modules.order").read_text().split():
                module = (folder / name).with_suffix(".ko")
                target = root / "lib/modules" / release / "kernel" \
                    / module.relative_to(folder)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(module, target)
        util.output(["depmod", "-b", root, release])

    return util.cached_dir("modules", f"{base.name}-{key(files)}", fill)


def build(flavour: str, tree: Path | None = None) -> Kernel:
    """Build a kernel if need be. A tree takes the place of patches/."""
    if flavour not in FLAVOURS:
        raise Error(f'there is no kernel "{flavour}": choose from '
                    + ", ".join(FLAVOURS))
    base = vmlinux.build_7_1() if flavour == "7.1" \
        else vmlinux.build(debug=flavour == "debug")
    release = (base / "build/include/config/kernel.release").read_text()
    release = release.strip()
    root = base / "root" if flavour == "stock" else _patched_root(
        base, release, flavour, Path(tree).resolve() if tree else None)
    return Kernel(flavour, release, base / "bzImage", base / "vmlinux", root)
