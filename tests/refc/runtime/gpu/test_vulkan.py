"""The Vulkan driver: its memory, the lives of its objects, and the devices that it refuses."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import refc
from refc.dialects import kernel
from refc.dialects.core.types import I32
from refc.runtime.gpu.device import Address, Copy, Kernel, Launch, Unavailable
from refc.spirv.enums import Mode
from tests.codegen.spirv.kernels import opened, written
from tests.gpus import compiled_for, missing

ADD = """
func.func @main(%x: tensor<?xi8>, %y: tensor<?xi8>) -> tensor<?xi8> {
  %sum = stablehlo.add %x, %y : tensor<?xi8>
  return %sum : tensor<?xi8>
}
"""


@pytest.fixture
def driver():
    """The package, whose modules can be imported only where Vulkan is installed."""
    opened("vulkan")
    return sys.modules["refc.runtime.gpu.vulkan"]


@pytest.fixture(params=["mapped", "staged"])
def device(request, driver, monkeypatch):
    """A device of its own. The staged one does not map its memory, as on a discrete GPU."""
    monkeypatch.setattr(driver.memory, "BLOCK_BYTES", 1 << 16)
    if request.param == "staged":
        monkeypatch.setattr(driver.memory, "FOR_KERNELS", driver.memory.FOR_KERNELS[1:])
        monkeypatch.setattr(driver.memory, "STAGING_BYTES", 1 << 10)
    device = driver.device.VulkanDevice(opened("vulkan").hardware)
    yield device
    device.close()


def incrementing(device):
    def write(b, task, thread, x):
        b.store(x, task, b.load(x, task) + 1)

    return device.load(written("vulkan", write, [kernel.PointerType(I32)]))


def python(*arguments, **environment):
    root = Path(__file__).parents[4]
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=root,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def with_driver(manifest, script):
    """The output. A loader prefers the first of these variables, which an old one lacks."""
    paths = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(manifest))
    return python("-c", script, **paths).stdout


def test_work_happens_in_order(device):
    numbers, increment = np.arange(1001, dtype=np.int32), incrementing(device)
    first, second = Address(device.holding(numbers), 0), Address(device.allocate(5000), 64)
    there, back = Copy(first, second, numbers.nbytes), Copy(second, first, numbers.nbytes)
    submit = device.record([there, Launch(increment, len(numbers), (second,)), back])
    for _ in range(100):
        submit()
    np.testing.assert_array_equal(first.read(numbers.shape, np.int32), numbers + 100)
    submit()
    first.write(-numbers)
    submit()
    np.testing.assert_array_equal(second.read(numbers.shape, np.int32), 1 - numbers)


@pytest.mark.parametrize(
    ("start", "to", "size"), [(16, 48, 300_001), (0, 0, 1 << 18), (4, 16, 1 << 18)]
)
def test_work_that_copies_much(device, monkeypatch, start, to, size):
    monkeypatch.setattr(device.hardware, "is_cpu", False)  # which would take no shader
    source, target = np.random.default_rng(0).integers(0, 256, (2, 310_000), np.uint8)
    first, second = device.holding(source), device.holding(target)
    device.record([Copy(Address(first, start), Address(second, to), size)])()
    target[to : to + size] = source[start : start + size]
    np.testing.assert_array_equal(Address(second, 0).read(target.shape, np.uint8), target)
    assert ("_copier" in vars(device)) == (start % 16 == 0)


def test_work_keeps_alive_what_it_uses(device):
    for number in range(20):
        result = Address(device.allocate(4), 0)
        source = Address(device.holding(np.full(1 << 15, number, np.int32)), 0)
        work = [Launch(incrementing(device), 1 << 15, (source,)), Copy(source, result, 4)]
        device.record(work)()
        del source, work
        device.holding(np.full(1 << 15, -1, np.int32))
        assert result.read((), np.int32) == number + 1
    device.allocate(1)
    assert len(device.allocator.blocks) == 1


def test_small_requests_share_blocks_and_never_overlap(device):
    random, held = np.random.default_rng(0), {}
    for number in range(600):
        array = np.full(random.integers(1, 700), number, np.uint16)
        held[number] = device.holding(array), array
        held.pop(random.integers(number + 1), None)
    assert len(device.allocator.blocks) <= 6
    for memory, array in held.values():
        assert memory.address % 64 == 0
        np.testing.assert_array_equal(Address(memory, 0).read(array.shape, array.dtype), array)
    del held, memory
    device.allocate(1)
    [block] = device.allocator.blocks
    assert len(block.gaps) == 1


def test_too_much_memory_is_an_error(device):
    with pytest.raises(MemoryError, match="at once"):
        device.allocate(1 << 62)


@pytest.mark.parametrize("code", [b"", b"not SPIR-V", bytes(64)])
def test_other_code_is_refused(code):
    with pytest.raises(refc.ArtifactError, match="cannot run a kernel"):
        opened("vulkan").load(Kernel("vulkan", code, 1, ()))


def test_a_missing_feature_is_named(monkeypatch):
    hardware = opened("vulkan").hardware
    monkeypatch.setattr(hardware, "_supported", {*hardware._supported} - {"shaderInt8"})
    with pytest.raises(refc.ArtifactError, match="it needs shaderInt8"):
        compiled_for("vulkan", ADD)


def test_a_tensor_larger_than_a_binding():
    source = """
    func.func @main(%table: tensor<40000x1000xi32>, %row: tensor<i32>) -> tensor<1x1000xi32> {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %found = stablehlo.dynamic_slice %table, %row, %zero, sizes = [1, 1000]
        : (tensor<40000x1000xi32>, tensor<i32>, tensor<i32>) -> tensor<1x1000xi32>
      return %found : tensor<1x1000xi32>
    }
    """
    table = np.arange(40_000_000, dtype=np.int32).reshape(-1, 1000)
    assert table.nbytes > 128 << 20
    found = compiled_for("vulkan", source)(table, np.int32(39_999))
    np.testing.assert_array_equal(found, table[-1:])


def test_a_softmax_keeps_subnormals():
    source = """
    func.func @main(%x: tensor<300xf32>) -> tensor<300xf32> {
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %grown = stablehlo.exponential %x : tensor<300xf32>
      %sum = stablehlo.reduce(%grown init: %zero) applies stablehlo.add across dimensions = [0]
        : (tensor<300xf32>, tensor<f32>) -> tensor<f32>
      %sums = stablehlo.broadcast_in_dim %sum, dims = [] : (tensor<f32>) -> tensor<300xf32>
      %shares = stablehlo.divide %grown, %sums : tensor<300xf32>
      return %shares : tensor<300xf32>
    }
    """
    x = np.linspace(-92, -88, 300, dtype=np.float32)
    grown = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(compiled_for("vulkan", source)(x), grown / grown.sum(), rtol=1e-4)


def test_subnormals_can_be_left_to_the_device(driver, monkeypatch):
    monkeypatch.setenv("REFC_VULKAN_SUBNORMALS", "device")
    assert not driver.probe.floats_of(opened("vulkan")).flushed
    monkeypatch.setenv("REFC_VULKAN_SUBNORMALS", "perhaps")
    with pytest.raises(Unavailable, match="must be keep or device"):
        driver.probe.floats_of(opened("vulkan"))


@pytest.mark.parametrize(
    ("independence", "widths"), [("ALL", [32, 64]), ("32_BIT_ONLY", [32]), ("NONE", [])]
)
def test_float_controls_respect_which_widths_go_together(driver, independence, widths):
    hardware = driver.hardware.Hardware(opened("vulkan").hardware.handle)
    has, name = hardware.properties, f"VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_{independence}"
    has.denormBehaviorIndependence = getattr(driver.api.vk, name)
    has.shaderDenormPreserveFloat16 = False
    has.shaderDenormPreserveFloat32 = has.shaderDenormPreserveFloat64 = True
    controls = hardware.float_controls()
    assert [bits for mode, bits in controls if mode == Mode.DenormPreserve] == widths


def test_a_closed_device_gives_errors(driver):
    device = driver.device.VulkanDevice(opened("vulkan").hardware)
    address = Address(device.allocate(4), 0)
    submit = device.record([Launch(incrementing(device), 1, (address,))])
    submit()
    device.close()
    for use in (submit, lambda: device.allocate(1), lambda: address.read((), np.int32)):
        with pytest.raises(refc.ExecutionError, match="closed"):
            use()


def test_the_lavapipe_of_the_system_is_refused_if_it_is_version_22(driver):
    manifests = list(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    if not manifests:
        missing("the system has no lavapipe: `apt-get install mesa-vulkan-drivers`")
    script = """if True:
        from refc.runtime.gpu.vulkan import api, devices
        print(api.string(devices()[0].hardware.properties.driverInfo))
    """
    output = with_driver(manifests[0], script)
    assert "Mesa" in output
    if "Mesa 22." in output:
        assert "gives wrong results: it ends loops after 65,535 iterations" in output


def test_no_driver_is_an_error_that_says_how_to_get_one(driver, tmp_path):
    script = "from refc.runtime.gpu.vulkan import devices; devices()"
    output = with_driver(tmp_path / "none.json", script)
    assert "Unavailable: no Vulkan driver works" in output and "mesa-lavapipe" in output


def test_a_portability_driver_is_found(driver, tmp_path):
    """The loader takes a driver for one like MoltenVK if its manifest says so."""
    if not (path := os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES")):
        missing("VK_ICD_FILENAMES names no driver's manifest")
    manifest = json.loads(Path(path).read_text())
    if "/" in (library := manifest["ICD"]["library_path"]):
        manifest["ICD"]["library_path"] = str(Path(path).parent / library)
    manifest["file_format_version"], manifest["ICD"]["is_portability_driver"] = "1.0.1", True
    (portable := tmp_path / "portable.json").write_text(json.dumps(manifest))
    script = "from refc.runtime.gpu.vulkan import devices; print(devices()[0].name)"
    output = with_driver(portable, script)
    assert output.strip() == opened("vulkan").name


def test_the_portability_subset_is_enabled_where_a_device_lists_it(driver, monkeypatch):
    subset, handle = "VK_KHR_portability_subset", opened("vulkan").hardware.handle
    monkeypatch.setattr(driver.hardware, "extensions", lambda *_: ["VK_KHR_swapchain", subset])
    hardware = driver.hardware.Hardware(handle)

    def enabled(type, name, handle, info, allocator):
        names = info.ppEnabledExtensionNames[0 : info.enabledExtensionCount]
        return list(map(driver.api.string, names))

    monkeypatch.setattr(driver.hardware, "fetched", enabled)
    assert hardware.open() == [subset]


def test_the_validation_layer_is_silent(driver):
    """Until the last step, which leaves out a barrier to show that the layer is watching."""
    vk = driver.api.vk
    layer = "VK_LAYER_KHRONOS_validation"
    if layer not in [found.layerName for found in vk.vkEnumerateInstanceLayerProperties()]:
        missing("the validation layer is missing: `apt-get install vulkan-validationlayers`")
    script = """if True:
        import sys, pytest
        from refc.runtime.gpu.device import Address, Copy

        print("status", int(pytest.main(sys.argv[1:])), flush=True)
        device = sys.modules["tests.codegen.spirv.kernels"].opened("vulkan")
        sys.modules["refc.runtime.gpu.vulkan.queue"].Commands.barrier = lambda *_, **__: None
        x, y = (Address(device.allocate(4), 0) for _ in range(2))
        device.record([Copy(x, y, 4), Copy(y, x, 4)])
    """
    files = [
        __file__,
        "tests/codegen/spirv/test_emitter.py",
        "tests/codegen/gpu/test_cooperation.py",
    ]
    chosen = "test_work or test_a_softmax or (vulkan and (test_emitter or test_cooperation))"
    output = python(
        *("-c", script, "-qs", "-p", "no:cacheprovider", "-k", chosen, *files),
        VK_INSTANCE_LAYERS=layer,
        VK_LAYER_ENABLES="VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    ).stdout
    before, _, after = output.partition("status 0\n")
    assert "Validation" not in before and " passed" in before and "skipped" not in before, output
    assert "SYNC-HAZARD" in after and "VUID" not in after, output
