"""The errors that programs print. The first rule that matches wins."""

from __future__ import annotations

from readyup.supervisor.failures.hints import files, network, variables
from readyup.supervisor.failures.rules.model import Rule

# A variable's name, with any quotes.
_VAR = r"""(?<![\w./-])[$'"`{]{0,2}(?-i:([A-Z][A-Z0-9]{0,40}_[A-Za-z0-9_]{1,80}|PORT))['"`}]?"""
_QUOTED = r"""['"`]([^'"`]{1,200})['"`]"""
_STATUS = r"(?:status|code|http|error|response|returned|got)\w{0,9}\W{1,5}(?:\w{1,9}\W{1,3})?"

_CODE = [
    Rule(
        "missing_module", [r"No module named '?([\w.]+)"], files.missing_python_module, "permanent"
    ),
    Rule(
        "missing_module",
        [rf"Cannot find (?:module|package) {_QUOTED}"],
        files.missing_node_module,
        "permanent",
    ),
    Rule(
        "missing_module",
        [
            r"cannot load such file -- (\S+)",
            r"Could not find (?:gem )?'?([\w.-]+).{0,200} in (?:locally installed gems|any of the)",
            r"ClassNotFoundException: ([\w.$]+)",
            r"NoClassDefFoundError: ([\w/$]+/[\w$]+)",
            r"No suitable driver found for (jdbc:\w+)",
            r"Could not load file or assembly '([\w.]+)",
            rf"Error: Class {_QUOTED} not found",
        ],
        "Add the dependency that provides {} to the image, or correct its name.",
        "permanent",
    ),
    Rule(
        "circular_import",
        [rf"partially initialized module {_QUOTED}"],
        "{} is imported while it is still loading. Break the import cycle, or rename a file of "
        "yours that has a library's name.",
        "permanent",
    ),
    Rule(
        "import_error",
        [
            rf"cannot import name {_QUOTED}",
            rf"module '[\w.]{{1,200}}' has no attribute {_QUOTED}",
            rf"does not provide an export named {_QUOTED}",
        ],
        "Check the name {}, and the version of the module that it is imported from.",
        "permanent",
    ),
    Rule(
        "app_not_found",
        [
            r"Error loading ASGI app",
            r"Failed to find attribute ",
            r"Could not (?:locate a Flask application|find or load main class)",
            r"^Error: Could not import '",
            r"no main manifest attribute",
        ],
        "Check that the application named in `command` exists in the code, relative to the "
        "working directory.",
        "permanent",
    ),
    Rule(
        "app_not_found",
        [rf"can't open file {_QUOTED}", r"Unable to access jarfile (\S+)"],
        files.missing_program_file,
        "permanent",
    ),
    Rule(
        "app_not_found",
        [rf"Missing script: {_QUOTED}"],
        "Add the script {} to package.json, or correct `command`.",
        "permanent",
    ),
    Rule(
        "line_endings",
        [
            r"\\r'?: command not found",
            r"\\r'?: No such file",
            r"\^M: bad interpreter",
            r"Illegal option -$",
        ],
        "The script has CRLF line endings. Save it with LF.",
        "permanent",
    ),
    Rule(
        "missing_command",
        [
            r"(?:sh|line \d+|: \d+|exec): ([\w./+-]{1,100}): (?:command )?not found$",
            rf"exec: {_QUOTED}: executable file not found",
            r"spawn (\S+) ENOENT",
        ],
        "Install {} in the image, or correct the command.",
        "permanent",
    ),
    Rule(
        "missing_library",
        [
            r"([\w.+-]{1,100}): cannot open shared object file",
            r"Error loading shared library (\S+):",
        ],
        "Install the system package that provides {} in the image.",
        "permanent",
    ),
    Rule(
        "runtime_version",
        [
            r"UnsupportedClassVersionError",
            r"version `GLIBC",
            r"You must install or update \.NET",
            r"Your Ruby version is ",
            r"compiled against a different Node\.js version",
        ],
        "The program was built for another version of its runtime. Use a base image that has that "
        "version.",
        "permanent",
    ),
    Rule("wrong_platform", [r"exec format error", r"invalid ELF header"], kind="permanent"),
    Rule(
        "heap_limit",
        [r"heap out of memory"],
        "Raise the heap with NODE_OPTIONS=--max-old-space-size, or make it use less memory.",
        "permanent",
    ),
    Rule(
        "heap_limit",
        [r"OutOfMemoryError: (?:Java heap|GC overhead)"],
        "Raise the heap with -Xmx or -XX:MaxRAMPercentage, or make it use less memory.",
        "permanent",
    ),
    Rule(
        "heap_limit",
        [
            r"\bMemoryError\b",
            r"OutOfMemory(?:Error|Exception)",
            r"Allowed memory size of \d+ bytes",
        ],
        kind="permanent",
    ),
]

_SERVERS = [
    Rule(
        "wrong_password",
        [
            r"authentication failed for user",
            r"Access denied for user",
            r"\bWRONGPASS\b",
            r"\bNOAUTH\b",
            r"invalid username-password pair",
            r"ACCESS[_-]REFUSED",
            r"no password supplied",
            r"redis\S{0,20}AuthenticationError",
            r"Login failed for user",
        ],
        variables.rejected_password,
    ),
    Rule(
        "missing_database",
        [r'database "([^"]{1,100})" does not exist', rf"Unknown database {_QUOTED}"],
        "Check the name {}, or create that database. A database image creates the database only "
        "when its volume is empty.",
    ),
    Rule(
        "missing_role",
        [r'role "([^"]{1,100})" does not exist'],
        "Create the role {} in the database, or correct its name.",
    ),
    Rule(
        "missing_table",
        [
            r'(?:relation|column) "?([\w.]{1,100})"? does not exist',
            r"no such (?:table|column): (\w+)",
            rf"Table {_QUOTED} doesn't exist",
        ],
        "The database has no table or column named {}. Run the migration that creates it first.",
    ),
    Rule(
        "missing_extension",
        [r'extension "([\w-]{1,60})" is not available'],
        "Run the database from an image that has the extension {}.",
    ),
    Rule(
        "server_starting",
        [
            r"database system is (?:starting up|shutting down|in recovery|not yet accepting)",
            r"loading the dataset in memory",
        ],
        network.server_starting,
        "transient",
    ),
    Rule(
        "name_not_resolved",
        [
            r"Name or service not known",
            r"failure in name resolution",
            r"Name does not resolve",
            r"No address associated with hostname",
            r"\bgaierror\b",
            r"\bENOTFOUND\b",
            r"\bEAI_AGAIN\b",
            r"no such host",
            r"\blookup \S{1,200} on \S{1,60}: ",
            r"UnknownHost",
            r"UnresolvedAddressException",
            r"unknown (?:mysql )?(?:server )?host",
            r"could not (?:resolve|translate) (?:host|address)",
            r"failed to (?:resolve (?:host|')|lookup address)",
            r"DNS resolution failed",
            r"host not found",
            r"bad address '",
            r"getaddrinfo",
        ],
        network.name_not_resolved,
        "transient",
    ),
    Rule(
        "connection_refused",
        [
            r"connection ?refused",
            r"ECONNREFUSED",
            r"Connect call failed",
            r"Connection to \S+ refused",
        ],
        network.connection_failed,
        "transient",
    ),
    Rule(
        "tls_error",
        [
            r"certificate.verify.failed",
            r"self.signed certificate",
            r"certificate signed by unknown authority",
            r"unable to (?:get local issuer|verify the first) certificate",
            r"PKIX path building failed",
            r"UnknownIssuer",
            r"UntrustedRoot",
        ],
        "Check the server's certificate, and that the image trusts the authority that signed it.",
    ),
    Rule(
        "tls_error",
        [
            r"wrong.version.number",
            r"does not look like a TLS handshake",
            r"HTTP response to HTTPS client",
            r"server does not support SSL",
            r"SSL is not enabled on the server",
        ],
        "The server does not use TLS on that port. Correct the URL's scheme or its SSL option.",
    ),
    Rule(
        "address_in_use",
        [r"address (?:already )?in use", r"EADDRINUSE", r"Port \d+ (?:is|was) (?:already )?in use"],
        network.address_in_use,
    ),
    Rule(
        "address_not_available",
        [
            r"EADDRNOTAVAIL.{0,40}listen",
            r"listen EADDRNOTAVAIL",
            r"bind.{0,80}assign requested addr",
        ],
        "The container does not have the address that the program binds. Bind 0.0.0.0 instead.",
    ),
    Rule(
        "incompatible_data",
        [r"database files are incompatible", r"Can't handle RDB format version"],
        "Another version of the server wrote this data. Go back to that image, and then migrate "
        "the data. Do not delete the volume.",
    ),
    Rule(
        "data_folder_not_empty",
        [rf"^directory {_QUOTED} exists but is not empty"],
        files.postgres_data_folder,
        "permanent",
    ),
]

_SETTINGS = [
    Rule(
        "missing_variable",
        [rf"KeyError: {_VAR}", rf"key not found: {_VAR}"],
        variables.missing_key,
        "permanent",
    ),
    Rule("missing_variable", [r"\w: field required"], variables.missing_setting),
    Rule(
        "missing_variable",
        [
            rf"{_VAR}:? (?:\w+ ){{0,3}}not (?:been )?(?:set|defined|provided|configured|found)",
            rf"{_VAR}:? (?:\w+ ){{0,2}}is (?:missing|required|empty|unset|undefined)",
            rf"{_VAR}:? (?:env\w* var\w* )?missing",
            rf"{_VAR}:? (?:env\w* var\w* )?required",
            rf"{_VAR}: unbound variable",
            rf"{_VAR}.{{0,40}}: NotPresent",
            rf"{_VAR}:? (?:\w+ ){{0,2}}must be (?:set|defined|provided|specified)",
            rf"missing(?: [a-z]+){{0,4}}:? \[?{_VAR}",
            rf"required (?:key|env\w*(?: var\w*)?):? {_VAR}",
            rf"set (?:the |either the )?{_VAR}.{{0,60}} env",
            rf"env\w* var\w* not (?:found|set): {_VAR}",
            rf"Could not resolve placeholder {_VAR}",
            rf"(?:add|provide|export|define) (?:an? |the )?environment variable {_VAR}",
            rf"must specify {_VAR}",
            rf'"path": \[ {_VAR} \], "message": "(?:Required|[^"]{{0,60}}received undefined)',
        ],
        variables.missing_variable,
    ),
    Rule(
        "missing_variable",
        [r"Unable to locate credentials", r"Could not load credentials from any providers"],
        "The AWS SDK found no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
        "give the container an IAM role.",
    ),
    Rule(
        "unauthorized",
        [
            rf"{_STATUS}401\b",
            r"\b401\W{1,3}(?:Client Error: )?Unauthorized",
            r"(?:invalid|incorrect)[ _-](?:x-)?api[ _-]?key",
            r"API key (?:is )?(?:not valid|invalid)",
            r"Authentication_?Error",
            r"\bUNAUTHENTICATED\b",
        ],
        variables.rejected_key,
    ),
    Rule("forbidden", [rf"{_STATUS}403\b", r"\b403\W{1,3}(?:Client Error: )?Forbidden"]),
    Rule(
        "rate_limited",
        [r"insufficient_quota", r"RateLimitError", r"\b429\W{1,3}(?:Client Error: )?Too Many"],
        "Check the quota and the rate limit of the account that the API key belongs to.",
    ),
    Rule(
        "unknown_model",
        [r"model_not_found", rf"\bmodel {_QUOTED} (?:does not exist|not found)"],
        "Check the model's name, and that the server or the account has that model.",
    ),
    Rule(
        "invalid_arguments",
        [
            r"the following arguments are required",
            r"unrecognized (?:arguments|option)",
            r"No such option",
            r"flag provided but not defined",
            r"unknown (?:flag|option):? ['\"]?-",
            r"unexpected argument '-",
            r": bad option: -",
        ],
        "Check the options in its `command`.",
    ),
    Rule("invalid_config", [r"unknown directive "], kind="permanent"),
    Rule(
        "invalid_config",
        [
            r"Bad directive or wrong number",
            r"unrecognized configuration parameter",
            r"yaml\.\w+\.\w+Error",
            r"YAMLException",
            r"TOMLDecodeError",
        ],
    ),
]

_FILES = [
    Rule("read_only", [r"Read-only file system", r"\bEROFS\b"], files.read_only),
    Rule(
        "disk_full",
        [r"No space left on device"],
        "Free some space where it writes. `docker system df` shows what fills the engine's disk.",
    ),
    Rule(
        "privileged_port",
        [r"(?:listen|bind)\b.{0,80}permission denied"],
        "The container's user is not allowed to bind that address. Use a port above 1023, or put "
        "the socket in a writable folder.",
    ),
    Rule("permission_denied", [r"permission denied (?:for|to) "]),
    Rule(
        "permission_denied",
        [
            r"Permission denied: '([^']{1,200})'",
            r"Permission ?denied",
            r"AccessDeniedException: (/\S+)",
            r"Access to the path '([^']{1,200})' is denied",
        ],
        files.permission_denied,
    ),
    Rule("is_a_directory", [r"Is a directory", r"\bEISDIR\b"], files.is_a_directory),
    Rule(
        "file_not_found",
        [
            r"No such file or directory(?::|, open) '([^']{1,200})'",
            r"No such file or directory @ \w+ - (\S{1,200})",
            r"Failed opening required '([^']{1,200})'",
            r"No such file or directory",
            r"NoSuchFileException",
            r"FileNotFound(?:Error|Exception)",
        ],
        files.file_not_found,
    ),
]

# These say what kind of error it is, but another error may say why.
_GENERAL = [
    Rule("invalid_json", [r"Unexpected (?:token|end).{0,200}\bJSON\b", r" in JSON at position "]),
    Rule(
        "syntax_error",
        [r"\b(?:Syntax|Indentation|Tab)Error\b", r"syntax error(?! at or near)"],
        kind="permanent",
    ),
    Rule("undefined_name", [r"\b(?:Name|Reference)Error\b"], kind="permanent"),
    Rule("import_error", [r"\bImportError\b"], kind="permanent", is_specific=False),
    Rule(
        "missing_value",
        [r"\bNoneType\b", r"Cannot read propert.{0,60} of undefined", r"Received undefined"],
        variables.unset_value,
        is_specific=False,
    ),
    Rule(
        "invalid_value",
        [
            r"invalid literal for int",
            r"could not convert string to float",
            r"Input should be ",
            r"NumberFormatException",
            r"System\.FormatException",
            r"strconv\.\w+: parsing",
            r"ParseIntError",
            r"invalid value for ",
            r"error parsing value for field",
            r"Invalid URL",
            r"Port could not be cast",
        ],
        variables.invalid_value,
    ),
    Rule(
        "killed",
        [r"Perhaps out of memory"],
        "A worker was killed, usually for lack of memory. Check `mem_limit`.",
        is_specific=False,
    ),
    Rule("authentication_failed", [r"authentication failed"]),
    Rule(
        "connection_failed",
        [
            r"connect(?:ion)? ?(?:error|exception|timeout|timed out|reset)",
            r"connection attempts failed",
            r"ECONNRESET",
            r"ETIMEDOUT",
            r"\bE(?:HOST|NET)UNREACH",
            r"no route to host",
            r"connect.{0,120}Cannot assign requested address",
            r" is unreachable",
            r"(?:could not|couldn't|cannot|can't|unable to|failed to) connect",
            r"(?:could not|couldn't|cannot|can't|unable to|failed to) reach",
            r"dial tcp",
            r"(?:urlopen error|TimeoutError:) timed out",
            r"NoBrokersAvailable",
            r"ServerSelection(?:Timeout)?Error",
            r"communications link failure",
        ],
        network.connection_failed,
        "transient",
        is_specific=False,
    ),
    Rule(
        "server_unavailable",
        [r"\bnot (?:yet )?ready", r"\b503\b.{0,80}service unavailable"],
        kind="transient",
        is_specific=False,
    ),
]

LOG_RULES = [*_CODE, *_SERVERS, *_SETTINGS, *_FILES, *_GENERAL]
# For an error that no rule matches, with a stack trace and without one.
EXCEPTION = Rule("exception")
ERROR_MESSAGE = Rule("error_message")
