"""Translates resource limits, reservations, devices and GPUs."""

from __future__ import annotations

import re

from readyup.providers.docker.translate.common import Entry, Json, present

_INTEGER_FIELDS = {
    "cpu_count": "CpuCount",
    "cpu_percent": "CpuPercent",
    "cpu_period": "CpuPeriod",
    "cpu_quota": "CpuQuota",
    "cpu_rt_period": "CpuRealtimePeriod",
    "cpu_rt_runtime": "CpuRealtimeRuntime",
    "cpu_shares": "CpuShares",
    "mem_limit": "Memory",
    "mem_reservation": "MemoryReservation",
    "mem_swappiness": "MemorySwappiness",
    "memswap_limit": "MemorySwap",
    "pids_limit": "PidsLimit",
    "shm_size": "ShmSize",
}
_UNCHANGED_FIELDS = {
    "cgroup_parent": "CgroupParent",
    "cpuset": "CpusetCpus",
    "device_cgroup_rules": "DeviceCgroupRules",
    "oom_kill_disable": "OomKillDisable",
}
_RATE_FIELDS = {
    "device_read_bps": "BlkioDeviceReadBps",
    "device_read_iops": "BlkioDeviceReadIOps",
    "device_write_bps": "BlkioDeviceWriteBps",
    "device_write_iops": "BlkioDeviceWriteIOps",
}
_DEVICE_REQUEST_FIELDS = {
    "driver": "Driver",
    "count": "Count",
    "device_ids": "DeviceIDs",
    "options": "Options",
}
# A Container Device Interface name, such as nvidia.com/gpu=all.
_CDI_NAME = re.compile(r"[A-Za-z][\w.-]*/[\w.-]+=[\w.:-]+")


def resources(service: Entry) -> Json:
    """Return the part of a HostConfig that says what the container may use."""
    declared = service.get("deploy", {}).get("resources", {})
    limits, reservations = declared.get("limits", {}), declared.get("reservations", {})
    numbers = {
        **present(service, _INTEGER_FIELDS),
        **present(limits, {"memory": "Memory", "pids": "PidsLimit"}),
        **present(reservations, {"memory": "MemoryReservation"}),
    }
    host_config: Json = {field: int(value) for field, value in numbers.items()}
    if cpus := limits.get("cpus", service.get("cpus")):
        host_config["NanoCpus"] = round(cpus * 10**9)
    if "ulimits" in service:
        host_config["Ulimits"] = [
            _ulimit(name, limit) for name, limit in service["ulimits"].items()
        ]
    return {
        **host_config,
        **present(service, _UNCHANGED_FIELDS),
        **_block_io(service.get("blkio_config", {})),
        **_devices(service, reservations),
    }


def soft_and_hard(limit: int | Entry) -> tuple[int, int]:
    return (
        (limit, limit) if isinstance(limit, int) else (limit.get("soft", 0), limit.get("hard", 0))
    )


def _ulimit(name: str, limit: int | Entry) -> Json:
    soft, hard = soft_and_hard(limit)
    return {"Name": name, "Soft": soft, "Hard": hard}


def _block_io(config: Entry) -> Json:
    host_config = present(config, {"weight": "BlkioWeight", "weight_device": "BlkioWeightDevice"})
    for field, rates in present(config, _RATE_FIELDS).items():
        host_config[field] = [
            {"Path": rate.get("Path", ""), "Rate": int(rate["Rate"])} for rate in rates
        ]
    return host_config


def _devices(service: Entry, reservations: Entry) -> Json:
    requests = [_device_request(device, ()) for device in reservations.get("devices", ())]
    devices, cdi_names = [], []
    for device in service.get("devices", ()):
        source = device.get("source", "")
        target = device.get("target", source)
        if source == target and _CDI_NAME.fullmatch(source):
            cdi_names.append(source)
        else:
            access = device.get("permissions", "rwm")
            devices.append(
                {"PathOnHost": source, "PathInContainer": target, "CgroupPermissions": access}
            )
    if cdi_names:
        requests.append({"Driver": "cdi", "DeviceIDs": cdi_names})
    requests += [_device_request(gpu, ("gpu",)) for gpu in service.get("gpus", ())]
    return {key: v for key, v in (("Devices", devices), ("DeviceRequests", requests)) if v}


def _device_request(device: Entry, implied: tuple[str, ...]) -> Json:
    capabilities = list(dict.fromkeys([*device.get("capabilities", ()), *implied]))
    return {**present(device, _DEVICE_REQUEST_FIELDS), "Capabilities": [capabilities]}
