"""A loaded TensorRT engine: its inputs, its profiles, and running it on torch's tensors."""

from __future__ import annotations

import functools
import gc
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from .library import Library
from .rules import EngineError, Profile
from .shapes import Bounds

Tensors = dict[str, torch.Tensor]

_DTYPES = {
    "FLOAT": torch.float32,
    "HALF": torch.float16,
    "BF16": torch.bfloat16,
    "FP8": torch.float8_e4m3fn,
    "INT8": torch.int8,
    "UINT8": torch.uint8,
    "INT32": torch.int32,
    "INT64": torch.int64,
    "BOOL": torch.bool,
}


class Gpu:
    """The device that an engine runs on."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._side = _side_stream(device)

    def enqueue(self, launch: Callable[[int], bool]) -> bool:
        """Launch in order with torch's current stream, but never on the default one.

        There, TensorRT adds synchronizations of its own.
        """
        current = torch.cuda.current_stream(self.device)
        if current.cuda_stream:
            return launch(current.cuda_stream)
        self._side.wait_stream(current)
        launched = launch(self._side.cuda_stream)
        current.wait_stream(self._side)
        return launched


class Engine:
    """An engine and its one execution context. `close` frees both, whoever still refers to this."""

    def __init__(self, library: Library, gpu: Gpu) -> None:
        self._library, self._gpu = library, gpu
        self._runtime: Any = None
        self._engine: Any = None
        self._runtime_config: Any = None
        self.context: Any = None
        self._buffers: Tensors = {}
        self._allocators: dict[str, Any] = {}

    def load(self, file: Path) -> None:
        trt, call = self._library.trt, self._library.call
        self._runtime = call("start", trt.Runtime, self._library.logger)
        # An engine may carry host code, and a file is data: it never gets to run that.
        self._runtime.engine_host_code_allowed = False
        self._engine = call(
            f"load {file.name}", self._runtime.deserialize_cuda_engine, file.read_bytes()
        )
        self.context = call(f"start {file.name}", self._create_context)
        #: Weights and the largest profile's activations, by TensorRT's own count.
        self.device_bytes = self._weight_bytes(file) + self._engine.device_memory_size_v2

        names = [self._engine.get_tensor_name(i) for i in range(self._engine.num_io_tensors)]
        self.inputs = [
            n for n in names if self._engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT
        ]
        self.outputs = [name for name in names if name not in self.inputs]
        self.dtypes = {name: self._dtype(name) for name in names}
        #: Inputs whose values are sizes. Their bounds are on those values.
        self.shape_inputs = {n for n in self.inputs if self._engine.is_shape_inference_io(n)}
        self.profiles: list[Bounds] = [
            {name: self._bounds(name, index) for name in self.inputs}
            for index in range(self._engine.num_optimization_profiles)
        ]

    def activation_bytes(self, profile: int) -> int:
        return self._engine.get_device_memory_size_for_profile_v2(profile)

    def forget_shapes(self) -> None:
        """Drop the kernels that TensorRT-RTX compiled for earlier shapes. Others compile none."""
        if self._runtime_config is not None:
            self.context, self._allocators = None, {}
            self.context = self._library.call("start again", self._create_context)

    def prepare(self, profile: int, inputs: Mapping[str, torch.Tensor]) -> None:
        """Set the engine up for these inputs and their shapes, in place of any earlier ones."""
        call = self._library.call
        self._buffers = {}
        for name in self.dtypes:
            # `get_tensor_format` would be plainer, but the lean bindings lack its return type.
            layout = self._engine.get_tensor_format_desc(name, profile)
            if "linear" not in layout.lower():
                raise EngineError(f"{name} is in {layout}: rebuild with linear inputs and outputs")
        if profile != self.context.active_optimization_profile:
            call(
                f"select profile {profile}",
                self._gpu.enqueue,
                lambda stream: self.context.set_optimization_profile_async(profile, stream),
            )
        for name, values in inputs.items():
            if name in self.shape_inputs:
                values = values.reshape(tuple(self._engine.get_tensor_shape(name)))
            else:
                shape = tuple(values.shape)
                call(f"give {name} the shape {shape}", self.context.set_input_shape, name, shape)
            self._attach(name, values.to(self._home(name)))
        if unspecified := call("work out the output shapes", self.context.infer_shapes):
            raise EngineError(f"the engine needs more to be set for {', '.join(unspecified)}")
        for name in self.outputs:
            self._prepare_output(name)

    def run(self, inputs: Mapping[str, torch.Tensor]) -> Tensors:
        """`inputs` replace prepared ones of the same shape, type and device, and aren't copied.

        The outputs lie in buffers that the next run overwrites.
        """
        for name, tensor in inputs.items():
            if self._buffers[name] is not tensor:
                self._attach(name, tensor)
        if not self._gpu.enqueue(self.context.execute_async_v3):
            raise self._library.failure("run the engine")
        return {
            name: self._allocators[name].output()
            if name in self._allocators
            else self._buffers[name]
            for name in self.outputs
        }

    def close(self) -> None:
        # TensorRT requires this order.
        self.context = None
        self._runtime_config = None
        self._engine = None
        self._runtime = None
        self._buffers, self._allocators = {}, {}
        gc.collect()

    def _create_context(self) -> Any:
        strategies = getattr(self._library.trt, "DynamicShapesKernelSpecializationStrategy", None)
        if strategies is None:
            return self._engine.create_execution_context()
        # TensorRT-RTX would run a slower kernel for each new shape while it compiles the real one.
        self._runtime_config = self._engine.create_runtime_config()
        self._runtime_config.dynamic_shapes_kernel_specialization_strategy = strategies.EAGER
        return self._engine.create_execution_context(self._runtime_config)

    def _weight_bytes(self, file: Path) -> int:
        if not hasattr(self._library.trt, "EngineStat"):  # the earlier 10.x releases don't say
            return file.stat().st_size
        return self._engine.get_engine_stat(self._library.trt.EngineStat.TOTAL_WEIGHTS_SIZE)

    def _dtype(self, name: str) -> torch.dtype:
        kind = self._engine.get_tensor_dtype(name).name
        if kind not in _DTYPES:
            raise EngineError(f"{name} is {kind}: inputs and outputs may be {', '.join(_DTYPES)}")
        return _DTYPES[kind]

    def _bounds(self, name: str, profile: int) -> list[Profile]:
        if name in self.shape_inputs:
            # The index comes first here, although the bindings name the arguments the other way.
            ends = self._engine.get_tensor_profile_values(profile, name)
        elif -1 in (shape := tuple(self._engine.get_tensor_shape(name))):
            ends = self._engine.get_tensor_profile_shape(name, profile)
        else:
            ends = [shape] * 3
        return [Profile(*sizes) for sizes in zip(*ends, strict=True)]

    def _home(self, name: str) -> torch.device:
        on_host = self._engine.get_tensor_location(name) == self._library.trt.TensorLocation.HOST
        return torch.device("cpu") if on_host else self._gpu.device

    def _attach(self, name: str, tensor: torch.Tensor) -> None:
        if not tensor.numel():  # TensorRT wants an address even for an empty tensor
            tensor = tensor.new_empty(1)[:0].view(tensor.shape)
        address = tensor.data_ptr() or tensor.untyped_storage().data_ptr()
        self._library.call(f"bind {name}", self.context.set_tensor_address, name, address)
        self._buffers[name] = tensor

    def _prepare_output(self, name: str) -> None:
        if name in self._allocators:
            return
        shape = tuple(self.context.get_tensor_shape(name))
        dtype, home = self.dtypes[name], self._home(name)
        if _is_known(shape):
            self._attach(name, torch.empty(shape, dtype=dtype, device=home))
            return
        allocator = self._allocators[name] = _make_allocator(self._library.trt, dtype, home)
        self._library.call(f"bind {name}", self.context.set_output_allocator, name, allocator)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all engines: torch never frees a stream, and each holds device memory."""
    return torch.cuda.Stream(device)


def _is_known(output_shape: tuple[int, ...]) -> bool:
    return -1 not in output_shape


def _make_allocator(trt: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """Memory for an output whose shape depends on the data, and is known only during the run."""

    class Allocator(trt.IOutputAllocator):
        memory = torch.empty(0, dtype=torch.uint8, device=device)
        shape: tuple[int, ...] = ()

        def reallocate_output(self, name: str, current: int, size: int, alignment: int) -> int:
            if self.memory.numel() < max(size, 1):
                self.memory = self.memory.new_empty(max(size, 1))
            return self.memory.data_ptr()

        def reallocate_output_async(
            self, name: str, current: int, size: int, alignment: int, stream: int
        ) -> int:
            return self.reallocate_output(name, current, size, alignment)

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = tuple(shape)

        def output(self) -> torch.Tensor:
            size = math.prod(self.shape) * dtype.itemsize
            return self.memory[:size].view(dtype).view(self.shape)

    return Allocator()
