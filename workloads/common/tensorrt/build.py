"""ONNX to an engine, cached by content, settings, TensorRT version and GPU."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from runner import Skip, cache_dir, stage
from runner.files import write_atomically

from .library import Library
from .rules import EngineError, InputRule, Profile
from .shapes import Varying, find_templates, sized

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuildSettings:
    """All that shapes an engine besides the model and the TensorRT package."""

    #: Empty for a model whose shapes are all fixed.
    profiles: Sequence[Profile]
    #: The card's name and compute capability.
    gpu: str
    rules: Mapping[str, InputRule] = field(default_factory=dict)
    #: Whether fp32 products may use TF32.
    tf32: bool = True
    plugins: Sequence[str] = ()


def require_builder(library: Library) -> None:
    if not library.can_build:
        raise Skip(f"{library.title} can't build engines (pip install tensorrt)")


def cached_engine(library: Library, model: Path, settings: BuildSettings) -> Path:
    """The engine for an ONNX file, built if the cache lacks it."""
    require_builder(library)
    engine = cache_dir("dit_engine") / f"{cache_key(library.title, model, settings)}.plan"
    with FileLock(engine.with_suffix(".lock")):
        if not engine.exists():
            log.info("Building %s from %s", engine, model)
            with stage("build"):
                write_atomically(engine, build_engine(library, model, settings))
    return engine


def cache_key(library_title: str, model: Path, settings: BuildSettings) -> str:
    shapes = sorted((name, rule.shape) for name, rule in settings.rules.items() if rule.shape)
    plugins = [_digest(Path(p)) if Path(p).is_file() else p for p in settings.plugins]
    content = [_digest(file) for file in (model, *_weight_files(model))]
    parts = (content, list(settings.profiles), shapes, settings.tf32, plugins)
    return hashlib.sha256(repr((*parts, library_title, settings.gpu)).encode()).hexdigest()[:32]


def build_engine(library: Library, model: Path, settings: BuildSettings) -> Any:
    """A serialized engine, as a buffer. Its types are those of the ONNX file."""
    trt, call = library.trt, library.call
    builder = call("start its builder", trt.Builder, library.logger)
    # TensorRT 10 needs this flag; later ones are always strongly typed, and may drop it.
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse_from_file(str(model)):
        raise _parse_failure(library, parser, model)

    config = builder.create_builder_config()
    if not settings.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    declared = {tensor.name: _declared_axes(tensor) for tensor in inputs}
    templates = find_templates(declared, settings.rules) if settings.profiles else {}
    for lengths in settings.profiles:
        profile = builder.create_optimization_profile()
        for tensor in inputs:
            ends = [sized(templates[tensor.name], length) for length in lengths]
            if tensor.is_shape_tensor:
                profile.set_shape_input(tensor.name, *ends)
            elif -1 in tuple(tensor.shape):
                profile.set_shape(tensor.name, *ends)
        config.add_optimization_profile(profile)
    return call(f"build {model.name}", builder.build_serialized_network, network, config)


def _parse_failure(library: Library, parser: Any, model: Path) -> EngineError:
    logged = library.failure(f"parse {model.name}")
    if not parser.num_errors:
        return logged
    # The log holds a dump of each node at fault; the parser's own record is the short form.
    error = parser.get_error(0)
    words = f"{error.code().name}: {error.desc()}"
    if error.node_operator():
        words += f" (node {error.node_name() or error.node()}, {error.node_operator()})"
    return library.failure(f"parse {model.name}", words)


def _declared_axes(tensor: Any) -> list[int | Varying]:
    if tensor.is_shape_tensor:
        count = tensor.shape[0] if len(tensor.shape) else 1
        return [Varying((tensor.name, index)) for index in range(count)]
    return [
        size if size >= 0 else Varying(tensor.get_dimension_name(axis))
        for axis, size in enumerate(tensor.shape)
    ]


def _weight_files(model: Path) -> list[Path]:
    """The files beside an ONNX file that hold its weights."""
    try:
        import onnx
        from google.protobuf.message import DecodeError, Message
    except ImportError:
        raise Skip("onnx is not installed (pip install onnx)") from None

    def extents(message: Any) -> Iterator[tuple[Path, int]]:
        if isinstance(message, onnx.TensorProto):
            place = {entry.key: entry.value for entry in message.external_data}
            if "location" in place:
                end = int(place.get("offset", 0)) + int(place.get("length", 0))
                yield model.parent / place["location"], end
            return
        for descriptor, value in message.ListFields():
            if descriptor.message_type is not None:
                for child in [value] if isinstance(value, Message) else value:
                    yield from extents(child)

    try:
        proto = onnx.load(model, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise EngineError(f"{model} is truncated or not an ONNX file: {error}") from None
    if not proto.graph.output:
        raise EngineError(f"{model} is truncated or not an ONNX file: it has no outputs")
    ends = dict(sorted(extents(proto)))  # each file keeps its last
    for file, end in ends.items():
        # TensorRT's parser doesn't notice a file that is cut short.
        if not file.is_file() or file.stat().st_size < end:
            state = "truncated" if file.is_file() else "missing"
            raise EngineError(f"{model.name} keeps its weights in {file}, which is {state}")
    return list(ends)


def _digest(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
