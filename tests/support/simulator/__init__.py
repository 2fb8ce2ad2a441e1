"""Runs readyup's real code against engines, hosts and storage in memory, on a simulated clock.

| Module          | Holds                                                              |
|-----------------|--------------------------------------------------------------------|
| `scheduler`     | The clock, and threads that take turns in a repeatable order       |
| `engine`        | A Docker engine that answers the requests of its HTTP API          |
| `programs`      | What runs in its containers                                        |
| `faults`        | The faults that can be injected into a call                        |
| `machines`      | Machines with an engine and a disk, and how a command reaches them |
| `backends`      | readyup's `Project`, put together from those parts                 |
| `world`         | Machines, operators and their commands: start here to write a test |
| `command_line`  | The real command line on a world, for tests of flags and output    |
| `projects`      | Random projects, and random edits of them                          |
| `promises`      | The invariants that are checked after every step                   |
| `history`       | A whole random history from one seed                               |
| `server`        | Serves the engine on a unix socket, for the provider suite         |
| `live_engine`   | That engine: in real time, with ports, archives and execs          |
| `live_programs` | What runs in its containers, with real sockets and a real store    |
| `live_files`    | Where its containers' files are                                    |
| `live_execs`    | The commands that an exec can run in them                          |
"""
