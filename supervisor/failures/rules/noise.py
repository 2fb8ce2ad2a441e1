"""Lines that do not explain a failure, because they follow from an earlier error."""

from __future__ import annotations

import re

# A whole error that only reports that something else has failed.
CONSEQUENCE = re.compile(
    # Python and its servers
    r"HaltServer|Worker failed to boot|App failed to load|^Control server error|^Shutting down"
    r"|Worker \(pid:\d+\) (?:exited|was sent SIGT)|Child process \[\d+\] died"
    r"|^Exception in (?:worker process|ASGI application)$|^Application \w+ failed\."
    r"|^(?:SystemExit|KeyboardInterrupt|GeneratorExit)(?:: \d*)?$|CancelledError(?::|$)"
    r"|^Task was destroyed but it is pending|^Unclosed |was never awaited"
    r"|An error has been caught in function|^For (?:further|more) information"
    # npm, yarn, pnpm, nodemon, make and go run
    r"|^(?:code (?:\d+|ELIFECYCLE)$|path /|command (?:failed$|sh -c)|workspace |location /)"
    r"|To see a list of scripts|^npm run$|A complete log of this run|Log files were not written"
    r"|Lifecycle script `|ELIFECYCLE|^(?:error )?Command failed with exit code"
    r"|app crashed - waiting|^Failed running '|^make(?:\[\d\])?: \*\*\* \[|^exit status \d+$"
    # Other servers and runtimes
    r"|Fatal errors found in configuration|configuration file \S+ test failed"
    r"|Error starting ApplicationContext|^Crash dump is being written|^Kernel pid terminated"
    r"|^Runtime terminating during boot|^bundler: failed to load command|^note: run with `RUST_B"
    r"|^(?:Aborted|Segmentation fault)(?: \(core dumped\))?$|^To install missing framework"
    r"|BackgroundServiceExceptionBehavior is configured|^(?:fatal|error)$"
    r"|^Exception in thread [^:]*:$|^future: <Task|^<--- "
    r"|^Application \w+ exited with reason|^\{exit,terminating|allocation failure;"
    r"|^This user must also own the server"
)
# The line above a stack trace, or an error, from the program's cleanup.
CLEANUP = re.compile(
    r"Exception ignored |Event loop is closed|atexit|at interpreter shutdown"
    r"|(?:during|while|in|on) (?:the )?(?:shutdown|shutting down|clean-?up|closing|teardown)"
    r"|(?:shutdown|cleanup|teardown|flush|close) (?:hook |handler )?(?:failed|error)"
    r"|(?:failed to|could not|error) (?:close|closing|flush|shut ?down|stop|dispose|destroy)",
    re.IGNORECASE,
)
# The program says that it continues despite the error.
SURVIVED = re.compile(
    r"continuing|carrying on|going on without|falling back|\bignor(?:ing|ed)\b|skipping|non-?fatal"
    r"|\boptional\b|using (?:the )?defaults?\b|will (?:run|continue) without|\b(?:is|are) disabled",
    re.IGNORECASE,
)
# The line above the stack trace of a thread, a task or a child process that has ended.
THREAD_ENDED = re.compile(r"Exception in thread|Process \S+:|Task exception|future: <Task finished")
# The use of a value that was never set. An earlier error may be why.
NO_VALUE = re.compile(
    r"NoneType|NullPointer|NullReference|nil pointer|for nil\b|of (?:undefined|null)|UnboundLocal"
)
# An error that often follows from an earlier one.
MAY_FOLLOW = re.compile(
    rf"{NO_VALUE.pattern}|PoisonError|RecvError|JoinError|RetryError"
    r"|non-zero exit status|Command failed|[Cc]onnection closed|Broken ?[Pp]ipe|EOFError|EPIPE"
    r"|Error during startup"
    r"|(?i:giving up|gave up|after \d+ (?:attempts|retries|tries)|max(?:imum)? ?(?:number of )?retr"
    r"|retr(?:y|ies) (?:limit|exhausted)|too many (?:attempts|retries)|(?:failed|unable) to start"
    r"|(?:start-?up|boot|initiali[sz]ation) (?:has )?(?:failed|aborted)|cannot (?:start|continue)"
    r"|could not start|exiting|aborting|(?:is|was|already) closed|not initiali[sz]ed|see above)"
)

# The next two are matched against lower-case text that has no digits.
SHUTDOWN = re.compile(
    r"shut(?:ting)? ?down|stopping|closing|cleaning up|cleanup|exiting|terminating|draining"
    r"|disposing|flushing|\b(?:stopped|closed|exited|bye|goodbye)\b|finished server"
)
# A line that does not show that the program got past an error.
NO_PROGRESS = re.compile(
    r"retry|retries|reconnect|trying again|attempt|waiting|watching|backing off|sleeping|heartbeat"
    r"|^node\.js v|booting worker|started (?:server|reloader) process|\b(?:get|head) /"
    r"|^(?:usage|try|run|see|for more|hint|note|did you mean|require stack)\b|^[\W_]*$|^- "
    r"|^(?:crash dump|kernel pid|npm|yarn|exception ignored|exception in thread|process \w+-)"
    # Postgres' initdb: its advice, and its first lines on stdout, which a log can have later.
    r"|^(?:the (?:files belonging|database cluster will|default (?:database|text))|data page check)"
    r"|^(?:initdb: hint|it contains a lost|using a mount point|create a subdirectory)"
)
