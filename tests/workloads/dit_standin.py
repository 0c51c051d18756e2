"""A stand-in for the GPU half of TensorRT, held to the signatures of the real lean bindings.

A runtime can't be made without a GPU. Here an engine file is JSON, and an engine computes
y = x * t on the host. Enums, dimensions, the logger and the allocator's base are the real ones.
"""

import ctypes
import json
import re
from types import SimpleNamespace

import numpy as np
import tensorrt_lean as lean

#: Every `Class.member` that was used through a `Checked` object.
USED = set()

_PARAMETER_TYPES = {
    "str": str,
    "tuple": tuple,
    "list": list,
    "int": int,
    "SupportsInt": int,
    "Buffer": bytes,
    "buffer": bytes,
}


def overloads(function):
    """The parameters, each (type, optional), and the result type that pybind11 documents."""
    pattern = rf"^(?:\d+\. )?{function.__name__}\(self: [\w.]+(?:, (.*))?\) -> (.+)$"
    for parameters, result in re.findall(pattern, function.__doc__, re.MULTILINE):
        found = re.findall(r"\w+: (?:\w+\.)*([A-Za-z]\w*)( =)?", parameters)
        yield [(_PARAMETER_TYPES.get(t) or getattr(lean, t), bool(d)) for t, d in found], result


def accepts(function, args):
    return any(
        "::" not in result  # a C++ type that the bindings can't return
        and all(optional for _, optional in parameters[len(args) :])
        and len(args) <= len(parameters)
        and all(isinstance(arg, kind) for arg, (kind, _) in zip(args, parameters, strict=False))
        for parameters, result in overloads(function)
    )


class Checked:
    """Passes on only what the real class of the same name has, with arguments that it takes."""

    def __init__(self, standin):
        vars(self).update(standin=standin, real=getattr(lean, type(standin).__name__))

    def __getattr__(self, name):
        member = getattr(self.real, name)
        USED.add(f"{self.real.__name__}.{name}")
        if isinstance(member, property):
            return getattr(self.standin, name)

        def call(*args):
            assert accepts(member, args), f"{name}{args} fits no signature in\n{member.__doc__}"
            return getattr(self.standin, name)(*args)

        return call

    def __setattr__(self, name, value):
        assert getattr(self.real, name).fset
        USED.add(f"{self.real.__name__}.{name}")
        setattr(self.standin, name, value)


class Runtime:
    def __init__(self, logger):
        assert accepts(lean.Runtime.__init__, (logger,))
        self.logger = logger

    def deserialize_cuda_engine(self, data):
        assert self.engine_host_code_allowed is False
        try:
            return Checked(ICudaEngine(self.logger, **json.loads(data)))
        except ValueError:
            self.logger.log(lean.ILogger.Severity.ERROR, "Serialization assertion\nfailed")
            return None


class ICudaEngine:
    """x[1,4,L], t[1] and the shape input size[1] = L give y, and `kept`: y's positive values."""

    alive = 0
    num_io_tensors = 5
    device_memory_size_v2 = 600

    def __init__(self, logger, profiles, gain=1.0, layout="Row major linear FP32", runs=True):
        self.logger, self.profiles, self.gain, self.layout = logger, profiles, gain, layout
        self.runs, self.num_optimization_profiles = runs, len(profiles)
        self.shapes = {"x": (1, 4, -1), "t": (1,), "size": (1,), "y": (1, 4, -1), "kept": (-1,)}
        ICudaEngine.alive += 1

    def __del__(self):
        ICudaEngine.alive -= 1

    def create_execution_context(self):
        return Checked(IExecutionContext(self))

    def get_engine_stat(self, stat):
        return {lean.EngineStat.TOTAL_WEIGHTS_SIZE: 400}[stat]

    def get_tensor_name(self, index):
        return list(self.shapes)[index]

    def get_tensor_mode(self, name):
        return lean.TensorIOMode.OUTPUT if name in ("y", "kept") else lean.TensorIOMode.INPUT

    def get_tensor_dtype(self, name):
        return lean.int64 if name == "size" else lean.float32

    def get_tensor_location(self, name):
        return lean.TensorLocation.HOST if name == "size" else lean.TensorLocation.DEVICE

    def is_shape_inference_io(self, name):
        return name == "size"

    def get_tensor_shape(self, name):
        return lean.Dims(self.shapes[name])

    def get_tensor_format_desc(self, name, profile):
        return self.layout

    def get_tensor_profile_shape(self, name, profile):
        return [lean.Dims((1, 4, length)) for length in self.profiles[profile]]

    def get_tensor_profile_values(self, profile, name):
        return [[length] for length in self.profiles[profile]]

    def get_device_memory_size_for_profile_v2(self, profile):
        return 16 * self.profiles[profile][2]


class IExecutionContext:
    def __init__(self, engine):
        self.engine, self.active_optimization_profile = engine, 0
        self.addresses, self.allocators, self.length = {}, {}, None

    def set_optimization_profile_async(self, profile, stream):
        self.active_optimization_profile, self.length = profile, None
        return True

    def set_input_shape(self, name, shape):
        low, _, high = self.engine.profiles[self.active_optimization_profile]
        if name == "x":
            self.length = shape[2]
        return name != "x" or low <= self.length <= high

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        self.allocators[name] = allocator
        return True

    def infer_shapes(self):
        assert ctypes.c_int64.from_address(self.addresses["size"]).value == self.length
        return []

    def get_tensor_shape(self, name):
        return lean.Dims((1, 4, self.length) if name == "y" else self.engine.shapes[name])

    def execute_async_v3(self, stream):
        if not self.engine.runs:
            self.engine.logger.log(lean.ILogger.Severity.ERROR, "Cuda Runtime (launch failure)")
            return False
        x, y = (_floats(self.addresses[name], 4 * self.length) for name in "xy")
        y[:] = x * _floats(self.addresses["t"], 1) * self.engine.gain
        allocator, kept = self.allocators["kept"], y[y > 0]
        address = allocator.reallocate_output_async("kept", 0, y.nbytes, 256, stream)
        _floats(address, kept.size)[:] = kept
        allocator.notify_shape("kept", lean.Dims(kept.shape))
        return True


class Host:
    """In place of `Gpu`."""

    def __init__(self, device):
        self.device = device

    def enqueue(self, launch):
        return launch(1)


def module():
    members = {name: getattr(lean, name) for name in dir(lean)}
    return SimpleNamespace(**{**members, "Runtime": lambda logger: Checked(Runtime(logger))})


def _floats(address, count):
    return np.frombuffer((ctypes.c_float * count).from_address(address), np.float32)
