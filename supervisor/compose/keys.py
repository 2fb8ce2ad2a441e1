"""The table of Compose keys: each key's shape, and whether it is honoured, ignored or refused.

A key is honoured unless it is wrapped in `ignored` or `refused`.
docs/reference/file.md shows this table.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from readyup.supervisor.compose import limits, shell_words, short_syntax, value_parsers
from readyup.supervisor.compose import special_shapes as special
from readyup.supervisor.compose.shapes import (
    SETTINGS,
    Fields,
    Free,
    Items,
    Key,
    Leaf,
    Named,
    Shallow,
    Shape,
    Support,
    key_for,
    never,
)
from readyup.supervisor.compose.tree import Map
from readyup.supervisor.compose.value_parsers import (
    BOOLEAN,
    COUNT,
    DURATION,
    FRACTION,
    INTEGER,
    MODE,
    PATH,
    SCALAR,
    SIZE,
    TEXT,
    integer,
    one_of,
)

Keys = dict[str, Shape | Key]


def ignored(shape: Shape, why: str, **options: Any) -> Key:
    return key_for(shape, support=Support.IGNORED, note=why, **options)


def refused(why: str, shape: Shape | None = None) -> Key:
    return key_for(shape or Free(), support=Support.REFUSED, note=why)


def keep_empty(shape: Shape, **options: Any) -> Key:
    """Return a key that stays in the model even when its value is zero, false or empty."""
    return Key(shape, omit=never, **options)


def required(shape: Shape) -> Key:
    return key_for(shape, required=True)


def _before_equals(item: str) -> Hashable:
    return item.partition("=")[0]


def _target_identity(item: Map) -> Hashable:
    return str(item.get("target") or item["source"])


def _port_identity(item: Map) -> Hashable:
    address = item.get("host_ip", "0.0.0.0")
    return address, item.get("published"), item["target"], item.get("protocol", "tcp")


def _file_references(folder: str) -> Items:
    keys: Keys = {"source": required(TEXT), "target": TEXT, "uid": SCALAR, "gid": SCALAR}
    return Items(
        Fields({**keys, "mode": keep_empty(MODE)}, short=lambda name: {"source": name}),
        lambda item: item.get("target", f"{folder}/{item['source']}"),
    )


SWARM = "only Swarm uses it"
DESKTOP_MODELS = "it needs Docker Model Runner; run the model server as a service"
NAME = value_parsers.name_check(r"[a-zA-Z0-9._-]+", "letters, digits, . _ and -")

LIST = Items(TEXT)
SET = Items(TEXT, str)
TEXT_OR_SET = Items(TEXT, _before_equals, single=True)
PAIRS = Named(SCALAR, listed=special.pair)
OPTIONS = Named(SCALAR)
VARIABLES = Named(
    special.Variable(), listed=special.variable, check_name=special.check_variable, nullable=True
)
COMMAND = Key(Leaf(shell_words.command), omit=never, default=None, nullable=True)
CONTEXT = Leaf(short_syntax.build_context)
HOSTS = special.Hosts(TEXT, str)
REPLICAS = keep_empty(integer(0, limits.REPLICAS))
ULIMITS = Named(
    special.Ulimit({"soft": required(INTEGER), "hard": required(INTEGER)}),
    check_name=value_parsers.name_check("[a-z]+", "a limit such as nofile or memlock"),
)

BUILD = Fields(
    {
        "context": CONTEXT,
        "dockerfile": TEXT,
        "dockerfile_inline": TEXT,
        "additional_contexts": Named(CONTEXT, listed=special.pair),
        "args": VARIABLES,
        "cache_from": LIST,
        "cache_to": LIST,
        "entitlements": LIST,
        "extra_hosts": HOSTS,
        "isolation": TEXT,
        "labels": PAIRS,
        "network": TEXT,
        "no_cache": BOOLEAN,
        "no_cache_filter": Items(TEXT, single=True),
        "platforms": LIST,
        "privileged": BOOLEAN,
        "provenance": SCALAR,
        "pull": BOOLEAN,
        "sbom": SCALAR,
        "secrets": _file_references(""),
        "shm_size": SIZE,
        "ssh": special.SshKeys(PATH, listed=special.pair, nullable=True),
        "tags": SET,
        "target": TEXT,
        "ulimits": ULIMITS,
    },
    short=lambda context: {"context": context},
)

DEVICE_REQUEST = special.DeviceRequest(
    {
        "capabilities": SET,
        "count": Leaf(special.device_count),
        "device_ids": Items(SCALAR, str),
        "driver": TEXT,
        "options": PAIRS,
    }
)
GENERIC = Fields(
    {"discrete_resource_spec": Fields({"kind": keep_empty(TEXT), "value": keep_empty(INTEGER)})}
)
RESOURCES = Fields(
    {
        "limits": Fields({"cpus": FRACTION, "memory": SIZE, "pids": INTEGER}),
        "reservations": Fields(
            {
                "cpus": ignored(FRACTION, SWARM),
                "memory": SIZE,
                "devices": Items(DEVICE_REQUEST),
                "generic_resources": ignored(Items(GENERIC), SWARM),
            }
        ),
    }
)
ROLLOUT: Keys = {
    "order": one_of("start-first", "stop-first"),
    "parallelism": keep_empty(COUNT),
    "delay": ignored(DURATION, "a rollout continues as soon as replicas are ready"),
    "failure_action": ignored(TEXT, "a failed update is always rolled back"),
    "max_failure_ratio": ignored(FRACTION, "every replica must become ready"),
    "monitor": DURATION,
}
ROLLBACK = {name: key.shape if isinstance(key, Key) else key for name, key in ROLLOUT.items()}
PLACEMENT = {
    "constraints": ignored(LIST, SWARM),
    "preferences": ignored(Items(Fields({"spread": TEXT})), SWARM),
    "max_replicas_per_node": ignored(COUNT, SWARM),
}
RESTART_POLICY: Keys = {
    "condition": TEXT,
    "max_attempts": keep_empty(COUNT),
    "delay": ignored(DURATION, SWARM, omit=never),
    "window": ignored(DURATION, SWARM, omit=never),
}
DEPLOY = Fields(
    {
        "replicas": REPLICAS,
        "resources": keep_empty(RESOURCES, default=Map()),
        "restart_policy": Fields(RESTART_POLICY),
        "update_config": Fields(ROLLOUT),
        "endpoint_mode": ignored(TEXT, SWARM),
        "labels": ignored(PAIRS, SWARM),
        "mode": ignored(TEXT, SWARM),
        "placement": keep_empty(Fields(PLACEMENT), default=Map()),
        "rollback_config": ignored(Fields({**ROLLBACK, "parallelism": keep_empty(COUNT)}), SWARM),
    }
)

PORT = Fields(
    {
        "name": TEXT,
        "mode": Key(TEXT, default="ingress"),
        "host_ip": Leaf(special.host_address),
        "target": required(integer(0, 65535)),
        "published": SCALAR,
        "protocol": Key(TEXT, default="tcp"),
        "app_protocol": TEXT,
    }
)
BIND: Keys = {
    "create_host_path": Key(BOOLEAN, omit=bool),
    "propagation": TEXT,
    "recursive": one_of("enabled", "disabled", "writable", "readonly"),
    "selinux": one_of("z", "Z"),
}
MOUNT = special.Mount(
    {
        "type": required(one_of("bind", "volume", "tmpfs", "image", "npipe", "cluster")),
        "source": TEXT,
        "target": required(Leaf(short_syntax.mount_target)),
        "read_only": BOOLEAN,
        "consistency": TEXT,
        "bind": Fields(BIND),
        "image": Fields({"subpath": TEXT}),
        "tmpfs": Fields({"size": SIZE, "mode": COUNT}),
        "volume": Fields({"labels": PAIRS, "nocopy": BOOLEAN, "subpath": TEXT}),
    }
)
ATTACHMENT = Fields(
    {
        "aliases": SET,
        "driver_opts": OPTIONS,
        "gw_priority": INTEGER,
        "interface_name": TEXT,
        "ipv4_address": TEXT,
        "ipv6_address": TEXT,
        "link_local_ips": SET,
        "mac_address": TEXT,
        "priority": INTEGER,
    }
)
CONDITION = one_of("service_started", "service_healthy", "service_completed_successfully")
DEPENDENCY = Fields(
    {
        "condition": Key(CONDITION, default="service_started"),
        "restart": BOOLEAN,
        "required": keep_empty(BOOLEAN, default=True),
    }
)
HEALTHCHECK = Fields(
    {
        "test": Leaf(special.health_test),
        "disable": BOOLEAN,
        "interval": keep_empty(DURATION),
        "retries": keep_empty(COUNT),
        "start_interval": keep_empty(DURATION),
        "start_period": keep_empty(DURATION),
        "timeout": keep_empty(DURATION),
    }
)
HOOK = Fields(
    {
        "command": keep_empty(COMMAND.shape, default=None, required=True),
        "environment": VARIABLES,
        "privileged": BOOLEAN,
        "user": TEXT,
        "working_dir": TEXT,
    }
)
WATCH = Fields(
    {
        "path": required(PATH),
        "action": required(TEXT),
        "target": TEXT,
        "exec": keep_empty(HOOK, default=Map()),
        "ignore": Items(TEXT, single=True),
        "include": Items(TEXT, single=True),
        "initial_sync": BOOLEAN,
    }
)
RATES = Items(special.Throttle({"path": required(TEXT), "rate": keep_empty(SIZE, required=True)}))
WEIGHT = integer(0, 65535)
BLKIO = Fields(
    {
        "weight": WEIGHT,
        "weight_device": Items(
            special.Throttle({"path": required(TEXT), "weight": keep_empty(WEIGHT, required=True)})
        ),
        "device_read_bps": RATES,
        "device_read_iops": RATES,
        "device_write_bps": RATES,
        "device_write_iops": RATES,
    }
)
DEVICE = Fields(
    {"source": required(TEXT), "target": TEXT, "permissions": TEXT}, short=short_syntax.device
)
ENV_FILE = Fields(
    {
        "path": required(PATH),
        "required": keep_empty(BOOLEAN, default=True),
        "format": one_of("raw"),
    },
    short=lambda path: {"path": path},
)

SERVICE = Fields(
    {
        "annotations": PAIRS,
        "attach": keep_empty(BOOLEAN),
        "blkio_config": BLKIO,
        "build": BUILD,
        "cap_add": SET,
        "cap_drop": SET,
        "cgroup": one_of("host", "private"),
        "cgroup_parent": TEXT,
        "command": COMMAND,
        "configs": _file_references(""),
        "container_name": TEXT,
        "cpu_count": COUNT,
        "cpu_percent": FRACTION,
        "cpu_period": INTEGER,
        "cpu_quota": INTEGER,
        "cpu_rt_period": INTEGER,
        "cpu_rt_runtime": INTEGER,
        "cpu_shares": INTEGER,
        "cpus": FRACTION,
        "cpuset": TEXT,
        "credential_spec": ignored(
            Fields({"config": TEXT, "file": TEXT, "registry": TEXT}), "only Windows uses it"
        ),
        "depends_on": Named(
            DEPENDENCY,
            listed=lambda name: (name, {"condition": "service_started", "required": True}),
        ),
        "deploy": DEPLOY,
        "develop": Fields({"watch": Items(WATCH)}),
        "device_cgroup_rules": SET,
        "devices": Items(DEVICE, _target_identity),
        "dns": Items(TEXT, str, single=True, expand=lambda server: [server] if server else []),
        "dns_opt": Items(TEXT, _before_equals),
        "dns_search": TEXT_OR_SET,
        "domainname": TEXT,
        "entrypoint": COMMAND,
        "env_file": Items(ENV_FILE, lambda item: item["path"], single=True),
        "environment": VARIABLES,
        "expose": Items(SCALAR, str),
        "extends": Fields(
            {"service": required(TEXT), "file": TEXT}, short=lambda name: {"service": name}
        ),
        "external_links": SET,
        "extra_hosts": HOSTS,
        "gpus": special.Gpus(DEVICE_REQUEST),
        "group_add": Items(SCALAR, str),
        "healthcheck": HEALTHCHECK,
        "hostname": TEXT,
        "image": TEXT,
        "init": keep_empty(BOOLEAN),
        "ipc": TEXT,
        "isolation": TEXT,
        "label_file": Items(PATH, single=True),
        "labels": PAIRS,
        "links": SET,
        "logging": special.Logging({"driver": TEXT, "options": OPTIONS}),
        "mac_address": TEXT,
        "mem_limit": SIZE,
        "mem_reservation": SIZE,
        "mem_swappiness": SIZE,
        "memswap_limit": SIZE,
        "models": refused(DESKTOP_MODELS),
        "network_mode": TEXT,
        "networks": Named(ATTACHMENT, listed=lambda name: (name, None), nullable=True),
        "oom_kill_disable": BOOLEAN,
        "oom_score_adj": integer(-1000, 1000),
        "pid": TEXT,
        "pids_limit": INTEGER,
        "platform": TEXT,
        "ports": Items(PORT, _port_identity, expand=short_syntax.ports),
        "post_start": Items(HOOK),
        "pre_start": refused(
            "use a separate service, and depend on it with `condition: "
            "service_completed_successfully`"
        ),
        "pre_stop": Items(HOOK),
        "privileged": BOOLEAN,
        "profiles": SET,
        "provider": refused("it needs a Compose plugin; run this service outside readyup"),
        "pull_policy": Leaf(special.pull_policy),
        "pull_refresh_after": ignored(TEXT, "write pull_policy: every_12h instead"),
        "read_only": BOOLEAN,
        "restart": TEXT,
        "runtime": TEXT,
        "scale": REPLICAS,
        "secrets": _file_references("/run/secrets"),
        "security_opt": Items(Leaf(short_syntax.security_option), str),
        "shm_size": SIZE,
        "stdin_open": BOOLEAN,
        "stop_grace_period": keep_empty(DURATION),
        "stop_signal": TEXT,
        "storage_opt": OPTIONS,
        "sysctls": PAIRS,
        "tmpfs": TEXT_OR_SET,
        "tty": BOOLEAN,
        "ulimits": ULIMITS,
        "use_api_socket": refused("mount the engine's socket under `volumes` instead", BOOLEAN),
        "user": TEXT,
        "userns_mode": TEXT,
        "uts": TEXT,
        "volumes": Items(MOUNT, _target_identity),
        "volumes_from": SET,
        "working_dir": TEXT,
        SETTINGS: Shallow(),
    },
    short=lambda value: {} if value is None else value,
)

COMMON: Keys = {"name": TEXT, "external": BOOLEAN, "labels": PAIRS}
DRIVER = {"driver": TEXT, "driver_opts": OPTIONS}
POOL = Fields({"subnet": TEXT, "gateway": TEXT, "ip_range": TEXT, "aux_addresses": OPTIONS})
IPAM = Fields(
    {"driver": TEXT, "config": special.Pools(POOL, lambda p: p.get("subnet")), "options": OPTIONS}
)
NETWORK = special.Resource(
    {
        **COMMON,
        **DRIVER,
        "attachable": BOOLEAN,
        "enable_ipv4": keep_empty(BOOLEAN),
        "enable_ipv6": keep_empty(BOOLEAN),
        "internal": BOOLEAN,
        "ipam": keep_empty(IPAM, default=Map()),
    }
)
FILE: Keys = {
    **COMMON,
    "file": PATH,
    "environment": TEXT,
    "template_driver": refused(SWARM + "; give a `file` or `environment`", TEXT),
}
SECRET = {**FILE, **dict.fromkeys(DRIVER, refused(SWARM + "; give a `file` or `environment`"))}
INCLUDE = Fields(
    {
        "path": required(Items(TEXT, single=True)),
        "env_file": Items(PATH, single=True),
        "project_directory": PATH,
    },
    short=lambda path: {"path": path},
)

PROJECT = Fields(
    {
        "name": TEXT,
        "include": Items(INCLUDE),
        "services": Named(SERVICE, check_name=NAME),
        "networks": Named(NETWORK),
        "volumes": Named(special.Resource({**COMMON, **DRIVER}), check_name=NAME),
        "secrets": Named(special.Resource(SECRET), check_name=NAME),
        "configs": Named(special.Resource({**FILE, "content": TEXT}), check_name=NAME),
        "models": refused(DESKTOP_MODELS),
        "version": ignored(Free(), "it is obsolete, and can be removed"),
        SETTINGS: Shallow(),
    }
)


def key_table(shape: Shape = PROJECT, prefix: str = "") -> Iterator[tuple[str, Key]]:
    """Yield every key with its path, except the keys nested under an ignored or refused key."""
    if isinstance(shape, Fields):
        for name, key in shape.keys.items():
            path = f"{prefix}.{name}".lstrip(".")
            yield path, key
            if key.support is Support.HONOURED:
                yield from key_table(key.shape, path)
    elif isinstance(shape, Named | Items):
        yield from key_table(shape.item, prefix + (".*" if isinstance(shape, Named) else "[]"))
