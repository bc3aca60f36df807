# SPDX-License-Identifier: GPL-2.0-only
"""Keep the patches in step with the plain files that they carry.

Files are known here by their names in the checkout.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from . import series, util
from .series import File, Git, PrivateGit
from .util import Error

SNIPPET = "MAINTAINERS-snippet"
FOLDERS = {"kunit/": "drivers/thunderbolt/tests/",
           "selftests/": "tools/testing/selftests/drivers/thunderbolt/",
           "Documentation/": "Documentation/"}

Files = dict[str, File]


def kernel_path(name: str) -> str:
    """Map a plain file's name to its path in the kernel."""
    if name == SNIPPET:
        return "MAINTAINERS"
    folder, _, rest = name.partition("/")
    return FOLDERS[folder + "/"] + rest


def plain_name(path: str) -> str | None:
    """Map a kernel path to the name that a plain copy would have."""
    if path == "MAINTAINERS":
        return SNIPPET
    for ours, theirs in FOLDERS.items():
        if path.startswith(theirs) and path.count("/") > 1:
            return ours + path.removeprefix(theirs)
    return None


def _entries(text: bytes) -> list[bytes]:
    return text.strip(b"\n").split(b"\n\n")


def _title(entry: bytes) -> bytes:
    return entry.partition(b"\n")[0]


def _snippet(entries: list[bytes]) -> File | None:
    return File(b"\n\n".join(sorted(entries)) + b"\n") if entries else None


def _ignored(root: Path, names: list[str]) -> set[str]:
    """Find build products and editors' leavings, as the checkout sees them."""
    junk = {name for name in names if re.search(
        r"(^|/)(__pycache__/|\.#)|(~|\.sw[op]|\.orig|\.rej|\.o)$", name)}
    if (root / ".git").exists():
        junk.update(Git(root)("ls-files", "-z", "--others", "--ignored",
                              "--exclude-standard", "--", *FOLDERS)
                    .split("\0"))
    return junk


def in_checkout(root: Path) -> Files:
    """Read the plain files."""
    names = [str(path.relative_to(root)) for folder in FOLDERS
             for path in util.files_under(root / folder)]
    ignored = _ignored(root, names)
    files = {name: file for name in names
             if name not in ignored and plain_name(kernel_path(name))
             and (file := File.read(root / name))}
    if (root / SNIPPET).exists():
        text = re.sub(rb"(?m)^#.*\n", b"", (root / SNIPPET).read_bytes())
        if snippet := _snippet(_entries(text) if text.strip() else []):
            files[SNIPPET] = snippet
    return files


def to_checkout(root: Path, name: str, file: File | None) -> None:
    """Write or remove a plain file. The snippet keeps its comments."""
    if name == SNIPPET and file and (root / name).exists():
        head = re.match(rb"(#.*\n|\n)*", (root / name).read_bytes())
        file = File((head[0] if head else b"") + file.data)
    series.put(root / name, file)


def _maintainers(git: Git, commit: str) -> tuple[list[bytes], list[bytes]]:
    """Split a commit's MAINTAINERS into upstream's entries and ours."""
    base, now = (_entries(git.run("cat-file", "blob", f"{name}:MAINTAINERS"))
                 for name in ("base", commit))
    titles = {_title(entry) for entry in base}
    return ([entry for entry in now if _title(entry) in titles],
            [entry for entry in now if _title(entry) not in titles])


def _with_snippet(git: Git, commit: str, snippet: File | None) -> File:
    entries = _maintainers(git, commit)[0]
    for ours in _entries(snippet.data) if snippet else []:
        titles = [(_title(entry).upper(), index)
                  for index, entry in enumerate(entries)
                  if re.search(rb"\n[A-Z]:\t", entry)]
        if any(title == _title(ours).upper() for title, _ in titles):
            raise Error(f"{SNIPPET} repeats an entry of MAINTAINERS: "
                        f"{_title(ours).decode()}")
        # Upstream's order is not strict, so go by the nearest title.
        before = max((pair for pair in titles
                      if pair[0] < _title(ours).upper()),
                     default=(b"", titles[0][1] - 1))
        entries.insert(before[1] + 1, ours)
    return File(b"\n\n".join(entries) + b"\n")


def in_series(git: Git, commit: str = "HEAD") -> Files:
    """Read the plain files as the commits since "base" carry them."""
    added = git("diff-tree", "-r", "-z", "--name-only", "--diff-filter=A",
                "base", commit).split("\0")
    files = {name: file for path in added if (name := plain_name(path))
             and (file := git.file(commit, path))}
    if snippet := _snippet(_maintainers(git, commit)[1]):
        files[SNIPPET] = snippet
    return files


def differences(old: Mapping[str, File],
                new: Mapping[str, File]) -> dict[str, str]:
    """Say of each file that differs whether it is new, changed or deleted."""
    return {name: "new" if name not in old else
            "deleted" if name not in new else "changed"
            for name in sorted({*old, *new}) if old.get(name) != new.get(name)}


def _carrier(name: str, touched: list[set[str]]) -> int | None:
    """Find the last patch with this file, or else with its nearest folder."""
    for place in [PurePosixPath(name), *PurePosixPath(name).parents[:-1]]:
        for index in reversed(range(len(touched))):
            if any(PurePosixPath(other).is_relative_to(place)
                   for other in touched[index]):
                return index
    return None


def _recommit(git: PrivateGit, commit: str, parent: str,
              files: Mapping[str, File | None]) -> str:
    """Copy a commit onto a new parent, with some plain files replaced."""
    git("read-tree", commit)
    for name, file in files.items():
        if name == SNIPPET:
            file = _with_snippet(git, commit, file)
        if file is None:
            git("update-index", "--force-remove", "--", kernel_path(name))
            continue
        git("update-index", "--add", "--replace", "--cacheinfo",
            "100755" if file.executable else "100644",
            git("hash-object", "-w", "--stdin", stdin=file.data),
            kernel_path(name))
    head, _, message = git.run("cat-file", "commit", commit).partition(b"\n\n")
    lines = [f"tree {git('write-tree')}".encode(), f"parent {parent}".encode(),
             *head.split(b"\n")[2:], b"", message]
    new = git("hash-object", "-w", "-t", "commit", "--stdin",
              stdin=b"\n".join(lines))
    if not git.changed(new):
        subject = os.fsdecode(message.partition(b"\n")[0])
        raise Error(f'nothing would be left of the patch "{subject}". '
                    "Drop it in a kernel tree and export that.")
    return new


def fold(git: PrivateGit, files: Files, base: Path) -> list[str]:
    """Rewrite the commits to carry these files; return those left out."""
    commits = git.commits()
    carried = in_series(git)
    touched = [{name for path in git.changed(commit)
                if (name := plain_name(path)) in carried and name}
               for commit in commits]
    first: dict[str, int] = {}
    homeless = []
    for name, change in differences(carried, files).items():
        if name != SNIPPET and (base / kernel_path(name)).exists():
            raise Error(f"{name} exists in Linux. Only new files have plain "
                        "copies: edit this one in a kernel tree.")
        index = 0 if change == "deleted" else _carrier(name, touched)
        if index is None:
            homeless.append(name)
        else:
            first[name] = index
    parent = git("rev-parse", "base")
    for index, commit in enumerate(commits):
        parent = _recommit(git, commit, parent, {
            name: files.get(name) for name in first if first[name] <= index})
    git("update-ref", "HEAD", parent)
    return homeless


def homeless_message(names: list[str]) -> str:
    """Explain what fold() left out."""
    return ("no patch carries a file of the same folder as these. Commit one "
            "in a kernel tree and export it:\n" + "\n".join(
                f"    {name} (there: {kernel_path(name)})" for name in names))


def drift(root: Path, base: Path) -> dict[str, str]:
    """Compare the plain files with what the patches make of them."""
    with series.replay(series.load(root), base, ["MAINTAINERS"]) as git:
        return differences(in_series(git), in_checkout(root))


def sync(root: Path, base: Path) -> None:
    """Bring the patches up to date with the plain files."""
    files = in_checkout(root)
    with series.replay(series.load(root), base, ["MAINTAINERS"]) as git:
        changes = differences(in_series(git), files)
        if not changes:
            util.say("The patches are up to date.")
            return
        homeless = fold(git, files, base)
        written = series.store(root, git.format())
    for name, change in changes.items():
        if name not in homeless:
            util.say(f"{change}: {name}")
    for name in written:
        util.say(f"wrote {name}")
    if homeless:
        raise Error(homeless_message(homeless))
