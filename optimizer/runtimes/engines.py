"""Sessions in the TensorRT provider, each of which builds its engines once.

The provider would otherwise build again:

- for each call outside the shapes so far, unless it has a profile;
- for the same model under another file name, which is part of its cache's key;
- each time that it opens a graph which it cuts into pieces, since it then compares the whole
  profile with that of one piece.
"""

import gc
import hashlib
import re
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import onnx_ir as ir

from fusewright.optimizer.errors import GpuOutOfMemoryError
from fusewright.optimizer.graph.declared_shapes import is_fixed, with_declared_shapes
from fusewright.optimizer.graph.files import save_model, weight_files
from fusewright.optimizer.graph.query import is_unused, name_of
from fusewright.optimizer.runtimes.inner_extents import inner_extents
from fusewright.optimizer.runtimes.noise import noise_feed
from fusewright.optimizer.runtimes.providers import TENSORRT, nodes_by_provider, open_in
from fusewright.optimizer.runtimes.session import (
    Feed,
    KernelCall,
    Outputs,
    RuntimeRefusalError,
    Session,
)
from fusewright.optimizer.runtimes.shape_profile import (
    ExpectedCalls,
    Extents,
    FreeInputs,
    Profile,
    spanning,
    spelled,
    widened,
)

Result = TypeVar("Result")

_FILE = "model.onnx"
_LACKS_SHAPES, _LACKS_PROFILES = "has no shape specified", "has no associated shape profiles"
# A context holds the activations, outside the runtime's arena.
_LACKS_ROOM = "could not build execution context"
_FROM_THE_PROVIDER = "TensorRT EP"
# TensorRT's own reason, which may be a lack of memory, goes only to the log.
_FAILED_BUILD = re.compile(r"TensorRT EP (failed to (create|build)|could not build)", re.IGNORECASE)
# They separate a profile's entries, and the provider knows no way to quote them.
_SEPARATORS = re.compile("[:,]")
# For sizes that depend on the data, such as a number of detections.
_HEADROOM = 2
# Only with some profile does the provider tell that a piece needs one.
_NO_INPUT = spanning([{"fusewright/none": (1,)}])


class Engines:
    """Those of one job."""

    def __init__(self, folder: Path, calls: ExpectedCalls, threads: int | None = None) -> None:
        self.folder, self.calls, self.threads = folder, calls, threads
        self.refused_profiles: list[str] = []
        """What the provider said, each time that a model ran only without one."""
        self._open = WeakValueDictionary[str, Engine]()
        self._kept: list[Engine] = []
        self._lock = threading.Lock()

    def open(self, path: Path) -> "Engine":
        """Raises RuntimeRefusalError."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._lock, tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            files = _own_copy(path, Path(scratch))
            key = _fingerprint(files)
            if (engine := self._open.get(key)) is None:
                (self.folder / key).mkdir(exist_ok=True)
                for file in files:
                    if not (kept := self.folder / key / file.name).exists():
                        file.rename(kept)
                engine = self._open[key] = Engine(self, self.folder / key / _FILE)
                if not engine.is_in_the_cache:
                    self._kept.append(engine)
            return engine

    def with_room(self, work: Callable[[], Result]) -> Result:
        """Engines that are only kept for later give way where the GPU may be full."""
        try:
            return work()
        except (GpuOutOfMemoryError, RuntimeRefusalError) as error:
            may_be_full = isinstance(error, GpuOutOfMemoryError) or _FAILED_BUILD.search(str(error))
            if not (may_be_full and self._kept):
                raise
        self._kept.clear()
        gc.collect()
        return work()


class Engine:
    """A model in the provider, with a profile that is tuned for the first call to time."""

    works_on_caller = False

    def __init__(self, engines: Engines, path: Path) -> None:
        self._engines, self._path = engines, path
        model = _loaded(path)
        self._inputs, self._calls = FreeInputs(model), engines.calls.taken_by(model)
        names = {value.name for value in model.graph.inputs}
        self._noise = {name: table for name, table in noise_feed(0).items() if name in names}
        self._unused = {value.name for value in model.graph.inputs if is_unused(value)}
        self._profile: Profile | None = self._inputs.profile(self._calls)
        if not self._profile and _has_open_shapes(model):
            self._profile = _NO_INPUT
        self._is_in_pieces = False
        self._lock, self._warm = threading.Lock(), set[int]()
        self.with_shapes: Path | None = None
        """A copy that declares its shapes, if the provider refuses the model without them."""
        self.ran: Counter[str] = Counter()
        """By provider, the nodes of the timed calls."""
        self._session = self._build()

    @property
    def is_in_the_cache(self) -> bool:
        """Whether the provider would find it there."""
        is_exact = self._profile not in (None, _NO_INPUT) and not self._is_in_pieces
        return is_exact and self.ran == {TENSORRT: 1}

    def run(self, feed: Feed, outputs: Sequence[str] | None = None) -> Outputs:
        with self._lock:
            if self._profile is not None:
                self._adopt(widened(self._profile, self._inputs.extents(feed)), feed)
        while True:
            session = self._session
            try:
                return self._engines.with_room(partial(session.run, feed, outputs))
            except RuntimeRefusalError as error:
                with self._lock:
                    if session is self._session and not self._mend(feed, error):
                        raise

    def run_bare(self, feed: Feed) -> None:
        if id(feed) in self._warm:
            self._session.run_bare(feed)
        else:
            self.run(feed)
            self._warm.add(id(feed))

    def kernel_calls(self) -> list[KernelCall]:
        """None are recorded after the first calls, which `ran` counts."""
        return []

    def _adopt(self, profile: Profile, feed: Feed) -> bool:
        if profile == self._profile:
            return False
        self._engines.calls.extremes.append(
            {name: array for name, array in feed.items() if name not in self._noise}
        )
        self._profile = profile
        self._session = self._build()
        return True

    def _mend(self, feed: Feed, error: RuntimeRefusalError) -> bool:
        """Whether the call is worth another try."""
        if not (profile := self._profile) or _FROM_THE_PROVIDER not in str(error):
            return False
        for extents in self._inside(feed) if self._is_in_pieces else ():
            profile = widened(profile, extents, _HEADROOM)
        if not self._adopt(profile, feed):
            self._profile = None
            self._session = self._build(refusal=str(error))
        return True

    def _build(self, refusal: str = "") -> "_Renamed":
        """The provider says only by refusing where it cuts the graph, and what it lacks there."""
        while True:
            try:
                session = self._engines.with_room(self._attempt)
            except RuntimeRefusalError as error:
                said = str(error)
                if _LACKS_SHAPES in said and not self.with_shapes:
                    declared = with_declared_shapes(_loaded(self._path))
                    self.with_shapes = save_model(declared, self._path.with_name("declared.onnx"))
                elif _LACKS_ROOM in said:
                    raise GpuOutOfMemoryError(
                        "The GPU ran out of memory, most likely: TensorRT built an engine, but "
                        "could not set it up to run. Time at smaller shapes, send smaller "
                        "samples, or free the GPU of other work."
                    ) from error
                elif self._profile is None or _LACKS_SHAPES in said:
                    raise
                elif _LACKS_PROFILES in said and not self._is_in_pieces:
                    self._is_in_pieces = True
                    self._profile = {**spanning(self._all_inner_extents()), **self._profile}
                elif self._profile:
                    refusal, self._profile = said, None
                else:
                    raise
            else:
                self._engines.refused_profiles += [refusal] if refusal else []
                return session

    def _attempt(self) -> "_Renamed":
        path, folder = self.with_shapes or self._path, self._path.parent
        profile = {n: x for n, x in (self._profile or {}).items() if n not in self._unused}
        aliases = {
            name: f"fusewright/{number}/{_SEPARATORS.sub('_', name)}"
            for number, name in enumerate(filter(_SEPARATORS.search, profile))
        }
        if aliases:
            path = save_model(_renamed(_loaded(path), aliases), folder / "renamed.onnx")
        bounds = spelled({aliases.get(name, name): each for name, each in profile.items()})
        cache = folder / ("tuned" if profile else "untuned")
        cache.mkdir(exist_ok=True)
        options = {
            **{f"trt_profile_{bound}_shapes": text for bound, text in bounds.items()},
            # It cannot tell when a model's weights have changed, so each has a folder.
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": str(cache),
            # What it learns of a layer's kernels holds for all models.
            "trt_timing_cache_enable": True,
            "trt_timing_cache_path": str(self._engines.folder),
        }
        opened = open_in(TENSORRT, path, self._engines.threads, folder, options)
        session = _Renamed(opened, aliases)
        for feed in self._calls.timed:
            session.run({**feed, **self._noise})
        self.ran = nodes_by_provider(opened)
        return session

    @cached_property
    def _inside(self) -> Callable[[Feed], list[Extents]]:
        return inner_extents(_loaded(self.with_shapes or self._path), self._path.parent)

    def _all_inner_extents(self) -> Iterable[Extents]:
        for feed in self._calls:
            with suppress(RuntimeRefusalError):
                yield from self._inside({**feed, **self._noise})


class _Renamed:
    """A session in which some tensors go by other names."""

    def __init__(self, session: Session, aliases: Mapping[str, str]) -> None:
        self._session, self._aliases = session, aliases
        self._names = {alias: name for name, alias in aliases.items()}

    def run(self, feed: Feed, outputs: Sequence[str] | None = None) -> Outputs:
        wanted = outputs and [self._aliases.get(name, name) for name in outputs]
        results = self._session.run(self._fed(feed), wanted)
        return {self._names.get(name, name): value for name, value in results.items()}

    def run_bare(self, feed: Feed) -> None:
        self._session.run_bare(self._fed(feed))

    def _fed(self, feed: Feed) -> Feed:
        return {self._aliases.get(n, n): x for n, x in feed.items()} if self._aliases else feed


def _renamed(model: ir.Model, aliases: Mapping[str, str]) -> ir.Model:
    for graph in model.graphs():
        for value in (*graph.inputs, *(result for node in graph for result in node.outputs)):
            if value.name in aliases:
                value.name = aliases[name_of(value)]
    return model


def _loaded(path: Path) -> ir.Model:
    model = ir.load(path.absolute(), "protobuf")
    model.graph.sort()
    return model


def _has_open_shapes(model: ir.Model) -> bool:
    nodes = with_declared_shapes(model).graph.all_nodes()
    return not all(is_fixed(value.shape) for node in nodes for value in node.outputs if value.name)


def _own_copy(path: Path, folder: Path) -> list[Path]:
    """An engine may outlive its file. A draft becomes the very bytes that would be delivered."""
    if weight_files(model := ir.load(path.absolute(), "protobuf")):
        save_model(model, folder / _FILE)
    else:
        shutil.copyfile(path, folder / _FILE)
    return sorted(folder.iterdir())


def _fingerprint(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
