# SPDX-License-Identifier: GPL-2.0-only
"""The static checks. Each raises Error with its findings."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tbs import series, sources, util
from tbs.build import kernel, programs, vmlinux
from tbs.check import cases, layers
from tbs.series import File, layout, plain, postings, sync
from tbs.util import Error
from tbs.vm import suites

PACKAGES = ("flake8", "git", "mypy", "perl", "python3-git", "python3-ply",
            "shellcheck")
# A tree without history cannot vouch for Fixes: lines, and MAINTAINERS
# already covers the directories that gain files.
CHECKPATCH = ("--strict", "--no-signoff", "--show-types", "--ignore",
              "FILE_PATH_CHANGES,UNKNOWN_COMMIT_ID")
# Debian 12's sparse cannot parse Linux 7.3.
SPARSE = ("sparse", "0.6.5~rc1", "sid")
# The one thing that sparse finds in the unpatched driver.
UPSTREAM_SPARSE = re.compile(r"tb_regs\.h:\d+:\d+: warning: .*")


class Nothing(Exception):
    """There was nothing for a check to look at."""


def _report(faults: Iterable[str]) -> None:
    if text := "\n".join(dict.fromkeys(faults)):
        raise Error(text)


def _run(argv: util.Argv, cwd: Path) -> tuple[bool, str]:
    # Debian's python3 is the one that has the packages' modules.
    env = util.environment({"PATH": f"/usr/bin:{os.environ['PATH']}",
                            "PYTHONDONTWRITEBYTECODE": "1"})
    done = subprocess.run(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.returncode == 0, done.stdout.decode(errors="replace").rstrip()


def _silent(argv: util.Argv, cwd: Path = util.ROOT) -> None:
    """Fail on any output: some checkers crash and still exit with 0."""
    passed, text = _run(argv, cwd)
    if text or not passed:
        raise Error(text or f"{argv[0]} failed")


def _once(key: str, check: Callable[[], object]) -> None:
    """Run a slow check, unless these same inputs have passed it."""
    util.cached_dir("lint", util.digest(key, Path(__file__)),
                    lambda _: check())


def _each(tool: Path, files: dict[str, bytes],
          argv: Callable[[str], util.Argv],
          prepare: Callable[[Path], object] = lambda _: None) -> None:
    """Check copies of files, one by one, and gather the findings."""
    def findings(name: str) -> str:
        def check() -> None:
            with util.scratch() as folder:
                File(files[name]).write(folder / name)
                prepare(folder)
                _silent(argv(name), folder)

        try:
            _once(util.digest(tool, name, files[name]), check)
        except Error as error:
            return f"{name}:\n{error}\n"
        return ""

    if not files:
        raise Nothing
    with ThreadPoolExecutor(util.jobs()) as pool:
        if text := "".join(pool.map(findings, files)):
            raise Error(text.rstrip())


def project_files() -> list[str]:
    """List the checkout's files, new ones included."""
    if (util.ROOT / ".git").exists():
        names = series.Git(util.ROOT)(
            "ls-files", "-z", "--cached", "--others",
            "--exclude-standard").split("\0")
    else:
        names = [str(path.relative_to(util.ROOT))
                 for path in util.files_under(util.ROOT)]
    return sorted(name for name in set(names) if (util.ROOT / name).is_file())


def _scripts(suffixes: tuple[str, ...], interpreter: bytes) -> list[str]:
    names = [name for name in project_files() if name.endswith(suffixes)
             or re.match(rb"#!.*\b" + interpreter + rb"\b",
                         (util.ROOT / name).read_bytes())]
    if not names:
        raise Nothing
    return names


def _c_files(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.endswith((".c", ".h"))]


def _checkpatch_root() -> Path:
    """Make a kernel tree in which the SPDX check works: it wants git."""
    linux = sources.linux_source()

    def fill(root: Path) -> None:
        shutil.copytree(linux / "LICENSES", root / "LICENSES")
        series.PrivateGit(root).commit_base("Licences")
        for path in linux.iterdir():
            if not (root / path.name).exists():
                (root / path.name).symlink_to(path)

    return util.cached_dir("checkpatch", vmlinux.source_key(), fill)


def _kernel_checkpatch(files: dict[str, bytes], *options: str) -> None:
    root = _checkpatch_root()
    tool = root / "scripts/checkpatch.pl"
    _each(tool, files,
          lambda name: [tool, "--quiet", f"--root={root}", *CHECKPATCH,
                        *options, name],
          lambda folder: (folder / ".git").symlink_to(root / ".git"))


def patches(_tree: Path | None) -> None:
    """Run the kernel's checkpatch on the series."""
    _kernel_checkpatch(series.load(util.ROOT))


def c_style(_tree: Path | None) -> None:
    """Run the kernel's checkpatch on the C files that no patch carries."""
    def place(name: str) -> str:
        # The rules depend on the path; those of user space need tools/.
        return name if name.startswith("tools/") else f"tools/{name}"

    files = {place(name): (util.ROOT / name).read_bytes()
             for name in _c_files(project_files())
             if not name.startswith(("tools/qemu/", *layout.FOLDERS))}
    provider = {name: files.pop(name) for name in list(files)
                if name.startswith("tools/verbs/")}
    _kernel_checkpatch(files, "--file")
    # libibverbs wants positive errors, and the macros take names of fields.
    _kernel_checkpatch(provider, "--file",
                       "--ignore=USE_NEGATIVE_ERRNO,MACRO_ARG_REUSE")


def qemu_style(_tree: Path | None) -> None:
    """Run QEMU's checkpatch on the device model."""
    tool = sources.qemu_source() / "scripts/checkpatch.pl"
    _each(tool, {name: (util.ROOT / name).read_bytes()
                 for name in _c_files(project_files())
                 if name.startswith("tools/qemu/")},
          lambda name: [tool, "--quiet", "--no-tree", "--strict", "--terse",
                        "--no-summary", "--file", name])


def trailer_faults(patch: bytes) -> list[str]:
    """List what is wrong with a patch's message."""
    head, _, rest = patch.partition(b"\n\n")
    message = (b"\n" + rest).partition(b"\n---\n")[0].strip()
    body, _, trailers = message.rpartition(b"\n\n")
    return [fault for fault, found in (
        ("no Assisted-by: LLM trailer",
         not re.search(rb"^Assisted-by: LLM\b", trailers, re.M)),
        ("a tag that only a person may add", re.search(
            rb"^(Signed-off|Reviewed|Acked|Tested|Co-developed)-by:",
            message, re.M | re.I)),
        ("no description", not body),
        ("a fixup that was not squashed",
         re.search(rb"^Subject: .*\] (fixup|squash|amend)!", head, re.M)),
    ) if found]


def trailers(_tree: Path | None) -> None:
    """Check the patches' messages, and that series lists them all."""
    listed = series.load(util.ROOT)
    present = sorted(path.name for path in util.ROOT.glob("patches/*"))
    if not listed and not present:
        raise Nothing
    faults = [f"{name}: {fault}" for name, text in listed.items()
              for fault in trailer_faults(text)]
    if list(listed) != present:
        faults.append("series does not list exactly the files in patches/, "
                      "in the order of their names")
    _report(faults)


def covers(_tree: Path | None) -> None:
    """Check that the postings divide the series and their letters render."""
    postings.load(util.ROOT)


def drift(_tree: Path | None) -> None:
    """Check that the patches carry the plain files as they are."""
    if changes := sync.drift(util.ROOT, sources.linux_source()):
        raise Error("".join(f"{change}: {name}\n"
                            for name, change in changes.items())
                    + "The patches are behind these files. Run scripts/sync.")


def owner_faults(patches: series.Patches) -> list[str]:
    """List the new files that have no plain copy, or more than one patch."""
    faults = []
    for path, owners in plain.carriers(patches).items():
        name = layout.plain_name(path)
        if name is None:
            faults.append(f"{path} is new to Linux, so it needs a folder of "
                          f"the checkout. Add one to {layout.TABLE}.")
        elif name.startswith("driver/") and len(owners) > 1:
            faults.append(f"{name} must belong to one patch, but is in "
                          + " and ".join(list(patches)[n] for n in owners))
    return faults


def owners(_tree: Path | None) -> None:
    """Check that each source file that Linux lacks belongs to one patch."""
    _report(owner_faults(series.load(util.ROOT)))


def imports(_tree: Path | None) -> None:
    """Check that each part of scripts/tbs imports only those below it."""
    _report(layers.faults(util.ROOT / "scripts/tbs"))


def unused_cases(tree: Path | None) -> None:
    """Check that some run picks each case of the selftests."""
    if not (built := programs.selftests(tree)):
        raise Nothing
    _report([f"no run in scripts/tbs/vm/suites.py picks: {case}" for case in
             cases.not_run(built / "install", suites.IN_CI + suites.SLOW)])


def shellcheck(_tree: Path | None) -> None:
    """Run shellcheck."""
    _silent(["shellcheck", "--external-sources", "--source-path=SCRIPTDIR",
             "--format=gcc", "--", *_scripts((".sh", ".bash"), b"(ba)?sh")])


def flake8(_tree: Path | None) -> None:
    """Run flake8."""
    _silent(["flake8", "--", *_scripts((".py",), b"python3")])


def mypy(_tree: Path | None) -> None:
    """Type-check all Python but the tests."""
    names = [name for name in _scripts((".py",), b"python3")
             if not name.startswith(("tests/", "selftests/"))]
    with util.work_dir(f"mypy-{util.digest(str(util.ROOT))}") as cache:
        _silent(["mypy", "--strict", "--scripts-are-modules",
                 "--no-error-summary", f"--cache-dir={cache}", *names])


def _series_code(tree: Path | None) -> dict[str, File]:
    """Return the modules' C files that differ from upstream's."""
    files = kernel.module_sources(tree)
    linux = sources.linux_source()
    ours = {path: files[path] for path in _c_files(files)
            if File.read(linux / path) != files[path]}
    if not ours:
        raise Nothing
    return ours


def _compile(tree: Path | None, debug: bool, title: str, *options: str,
             judge: Callable[[str], object] = lambda _: None) -> None:
    base = vmlinux.build(debug)
    files = kernel.buildable(debug, tree)

    def check() -> None:
        with kernel.staged(base, files,
                           f"lint {tree or util.ROOT}") as (_, make):
            judge(util.step(title, [*make, "KCFLAGS=-Werror", "--keep-going",
                                    "--output-sync", *options, "modules"],
                            env=vmlinux.ENVIRONMENT))

    _once(util.digest(base.name, kernel.key(files), *options), check)


def warnings(tree: Path | None) -> None:
    """Compile the modules for both kernels with W=1 and -Werror."""
    _series_code(tree)
    for debug in (False, True):
        _compile(tree, debug, "Compiling the modules with -Werror", "--silent")


def sparse_program() -> Path:
    """Return a sparse that can parse Linux."""
    if not sources.debian_mirror():
        return Path(shutil.which("sparse") or "sparse")

    def fill(folder: Path) -> None:
        util.need_packages(["gcc", "libc6-dev", "make"])
        with util.scratch() as work:
            sources.debian_source(*SPARSE, work)
            sources.unpack(next(path for path in work.glob("*.orig.tar.*")
                                if path.suffix != ".asc"), work)
            util.step("Building sparse", ["make", f"-j{util.jobs()}", "CC=gcc",
                                          "sparse"], cwd=work)
            shutil.copy(work / "sparse", folder)

    return util.cached_dir("sparse", SPARSE[1], fill) / "sparse"


def sparse(tree: Path | None) -> None:
    """Run sparse on the modules, KUnit tests included."""
    ours = _series_code(tree)

    def judge(log: str) -> None:
        faults = [line for line in log.splitlines()
                  if re.search(r":\d+:\d+: (warning|error): ", line)
                  and not UPSTREAM_SPARSE.search(line)]
        # Kbuild carries on without a sparse that it finds too old.
        checked = re.findall(r"^  CHECK +(\S+)", log, re.M)
        faults += [f"{path} was not checked" for path in ours
                   if path.endswith(".c")
                   and not any(name.endswith(path) for name in checked)]
        _report(faults)

    _compile(tree, True, "Running sparse", "C=2",
             f"CHECK={sparse_program()}", judge=judge)


def kernel_doc_of(files: dict[str, File]) -> None:
    """Check the kernel-doc comments; new files get every warning."""
    linux = sources.linux_source()
    tool = linux / "tools/docs/kernel-doc"
    _each(tool, {path: file.data for path, file in files.items()},
          lambda path: [tool, "-none", "-Werror",
                        *([] if (linux / path).exists() else ["-Wall"]), path])


def kernel_doc(tree: Path | None) -> None:
    """Run kernel-doc on the files that the series changes."""
    kernel_doc_of(_series_code(tree))


def program_warnings(tree: Path | None) -> None:
    """Check that the selftests and the tools compile without a warning."""
    built = [folder for folder in (programs.selftests(tree),
                                   programs.tools(tree)) if folder]
    if not built:
        raise Nothing
    if text := "".join(path.read_text() for folder in built
                       for path in folder.glob("warnings")):
        raise Error(text.rstrip())


CHECKS: dict[str, Callable[[Path | None], None]] = {
    "sparse": sparse, "warnings": warnings, "patches": patches,
    "c-style": c_style, "qemu-style": qemu_style, "kernel-doc": kernel_doc,
    "flake8": flake8, "mypy": mypy, "imports": imports,
    "shellcheck": shellcheck, "programs": program_warnings,
    "cases": unused_cases, "trailers": trailers, "covers": covers,
    "drift": drift, "owners": owners,
}
