"""Every target, by its name in the options."""

from fusewright.optimizer.targets import arm64, cpu, openvino, tensorrt, x86_vnni

TARGETS = {
    target.name: target
    for target in (cpu.TARGET, x86_vnni.TARGET, arm64.TARGET, openvino.TARGET, tensorrt.TARGET)
}
