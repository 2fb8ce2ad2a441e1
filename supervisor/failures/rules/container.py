"""What the engine and the probes report about a container."""

from __future__ import annotations

import signal

from readyup.supervisor.failures.hints import runtime
from readyup.supervisor.failures.rules.model import Rule

WRONG_PLATFORM = Rule(
    "wrong_platform",
    [r"exec format error"],
    runtime.wrong_platform,
    "permanent",
    cause="its command cannot be run on this CPU (exec format error)",
)
MISSING_COMMAND = Rule(
    "missing_command",
    [
        r'exec:? \\?"?([^"\\\s]+)\\?"?:? '
        r"(?:executable file not found|stat .*no such file|failed: No such)"
    ],
    "Install {} in the image, or correct `command` or `entrypoint`.",
    "permanent",
    cause="the command {} does not exist in its image",
)
# The engine reports these in its error, or in the last line of the log.
EXEC_RULES = [
    WRONG_PLATFORM,
    MISSING_COMMAND,
    Rule(
        "missing_interpreter",
        [r"exec(?: user process caused:?| /\S+:) no such file or directory"],
        "Check the script's #! line, and that it has no CRLF line endings. If it is a binary, the "
        "image may lack the C library that it was built for.",
        "permanent",
        cause="the interpreter of its command does not exist in the image",
    ),
    Rule(
        "not_executable",
        [r'exec: \\?"([^"\\]+)\\?": permission denied'],
        "Run `chmod +x` on that file in the image.",
        "permanent",
        cause="its command {} is not executable",
    ),
]
LAUNCH_RULES = [
    Rule(
        "host_port_in_use",
        [
            r":(\d+)(?:/\w+)?(?: failed)?: (?:bind: )?port is already allocated",
            r":(\d+):[\d.]+:\d+/\w+: address already in use",
            r":(\d+)(?:/\w+)?(?: failed)?: (?:bind: )?address already in use",
        ],
        "Stop what is using port {} (`docker ps` or `lsof -i :{}` shows it), or publish another "
        "port.",
        cause="host port {} is already in use",
    ),
    *EXEC_RULES,
    Rule(
        "container_name_in_use",
        [r'container name "/?([^"]+)" is already in use'],
        "Remove or rename that container, or change `container_name`.",
        cause="the name {} belongs to another container",
    ),
    Rule(
        "no_subnet",
        [r"address pool"],
        "The engine has no subnet left; `docker network prune` frees unused ones.",
    ),
    Rule(
        "missing_image",
        [r"no such image"],
        "The image was removed from the engine. Run `readyup deploy` with the files of that "
        "version to pull or build it again.",
    ),
    Rule(
        "no_gpu_driver",
        [r"could not select device driver"],
        "Install the NVIDIA container toolkit, or remove the GPU reservation.",
    ),
    Rule(
        "disk_full",
        [r"no space left"],
        "The engine's disk is full; `docker system df` shows what fills it.",
    ),
]
LAUNCH_FAILED = Rule("launch_failed")
IMAGE_FAILED = Rule("image_failed")
DOMAIN = Rule("domain")

# List only signals that have the same number on Linux and on the operator's machine.
SIGNAL_RULES: dict[int, Rule] = {
    signal.SIGILL: Rule(
        "illegal_instruction",
        hint="It ran an instruction that this CPU does not support (SIGILL). Use a build for this "
        "CPU.",
        kind="permanent",
    ),
    signal.SIGABRT: Rule("aborted", hint=runtime.native_crash),
    signal.SIGSEGV: Rule("segmentation_fault", hint=runtime.native_crash),
    signal.SIGKILL: Rule(
        "killed",
        hint="It was killed (SIGKILL). Look for what sent the signal, such as the kernel's OOM "
        "killer in `dmesg`.",
    ),
    signal.SIGTERM: Rule(
        "terminated",
        hint="It was asked to stop (SIGTERM). Look for what sent the signal.",
    ),
}
STOPPED_FROM_OUTSIDE = Rule(
    "stopped_from_outside",
    hint="Look for what stopped it, such as `docker stop`, `docker kill` or `kubectl delete`.",
)
ENGINE_RESTARTED = Rule("stopped_from_outside")
MEMORY_LIMIT = Rule(
    "out_of_memory",
    hint="Raise `mem_limit` or `deploy.resources.limits.memory`, or make it use less memory.",
    kind="permanent",
    cause="out of memory: it exceeded its limit of {} MiB",
)
MACHINE_MEMORY = Rule(
    "out_of_memory",
    hint="Give the engine more memory, or set memory limits on the other containers.",
    kind="permanent",
    cause="out of memory: the machine had none left",
)
CLEAN_EXIT = Rule(
    "clean_exit",
    hint=runtime.clean_exit,
    cause="it exited with code 0, but it is meant to keep running",
)
EXIT_CODE = Rule("exit_code")
REPORTED = Rule("reported")

LISTENS_ON_LOOPBACK = Rule("listens_on_loopback", hint="Make it bind 0.0.0.0 instead of {}.")
LISTENS_ON_OTHER_PORT = Rule("listens_on_other_port", hint=runtime.other_port)
CHECKS_OTHER_PORT = Rule("listens_on_other_port", hint="Make the health check call port {}.")
PROBE_FAILED = Rule("probe_failed")
UNHEALTHY = Rule("unhealthy", hint=runtime.slow_health_check)
TIMEOUT = Rule("timeout", hint=runtime.slow_start)

CANARY_FAILED = Rule("canary_failed")
CANARY_HUNG = Rule(
    "canary_hung",
    hint="If a request or task is meant to take that long, raise `timeout` under `canary`.",
)
CANARY_INCONCLUSIVE = Rule(
    "canary_inconclusive",
    hint="Under `canary`, raise `timeout`, lower `requests`, or set `inconclusive: promote`.",
)
