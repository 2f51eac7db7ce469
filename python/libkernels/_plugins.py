"""Loads the plugins that other packages offer through the entry point group `libkernels.plugins`."""

import importlib.metadata
import logging
import os

from . import _core
from ._records import Error, Plugin

GROUP = "libkernels.plugins"
# The entry points that gave no path. The runtime lists the files that it refused.
broken: list[Plugin] = []
paths: list[str] = []


def load_installed() -> None:
    """A broken package is reported, and the others load all the same."""
    waiting = {}
    try:
        points = sorted(importlib.metadata.entry_points(group=GROUP), key=lambda point: point.name)
    except Exception as error:  # Any installed package may have metadata that cannot be read.
        _report(f"the installed packages cannot be searched for plugins: {type(error).__name__}: {error}")
        return
    for point in points:
        try:
            path = os.fsencode(point.load()())
            if not path or b"\0" in path:
                raise ValueError(f"{path!r} is not a path")
            waiting[point.name] = path
        except (Exception, SystemExit) as error:  # It is a stranger's code.
            broken.append(Plugin(point.value, point.name, "", f"{type(error).__name__}: {error}"))
            _report(f"the plugin {point.name!r} ({point.value}) gives no library: {broken[-1].refusal}")
    paths.extend(map(os.fsdecode, waiting.values()))
    # A plugin may build on another's backend or op, so the refused ones try again while any gets in.
    while True:
        refusals = {name: refusal for name, path in waiting.items() if (refusal := _load(path))}
        if len(refusals) == len(waiting):
            break
        waiting = {name: waiting[name] for name in refusals}
    for name, refusal in refusals.items():
        _report(f"the package's entry point {name!r} is passed over: {refusal}")


def _load(path: bytes) -> str | None:
    try:
        _core.load_plugin(path)
    except Error as refusal:
        return str(refusal)
    return None


def _report(text: str) -> None:
    """A warning could be turned into an error, which would then stop the import."""
    logging.getLogger("libkernels").warning("libkernels: %s", text.encode("unicode_escape").decode())
