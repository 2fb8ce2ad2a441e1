# Shared by the set-up scripts. It must run on bash 3.2, which macOS ships.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools
# What the names of the stand-in images begin with.
standins=${STANDIN_PREFIX:-readyup-standin}
PATH=$PATH:/usr/sbin:/sbin

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
# cannot REASON: exit because a prerequisite is missing. The tests that need it are then skipped.
cannot() { say "$*"; exit 77; }
have() { command -v "$1" >/dev/null; }
fingerprint() { cksum | tr ' ' -; }

# lock NAME: hold a machine-wide lock until the script ends, because several test workers may run
# the script at once.
lock() {
    have flock || return 0
    exec 9>"${TMPDIR:-/tmp}/readyup-$1-$(id -u).lock"
    flock -w 900 9 || die "another set-up has held the $1 lock for 15 minutes."
}

need_engine() {
    have docker || cannot "The docker command is missing. Install Docker Engine or Docker Desktop."
    docker version >/dev/null 2>&1 ||
        cannot "Docker does not respond. Start it, and check that \`docker version\` works."
}

# remember FACT, remembers FACT: store and look up a fact for this process group. That is one run of
# make, or of pytest with its workers, so they do not all ask the user the same question.
this_run() { ps -o pgid= -p $$ 2>/dev/null || echo $$; }
remember() {
    # Facts from earlier runs are dropped, because process group ids are reused.
    local earlier
    earlier=$(grep -s "^$(this_run) " "$tools/.sudo-answers") || true
    mkdir -p "$tools" && printf '%s\n' "$earlier" "$(this_run) $1" >"$tools/.sudo-answers"
}
remembers() { grep -qsxF "$(this_run) $1" "$tools/.sudo-answers"; }

# The functions below use standard output only for the reason of a failure.

# ask_for_sudo COMMAND...: show the commands on the terminal, and succeed if the user agrees.
ask_for_sudo() {
    have sudo || { echo "there is no sudo"; return 1; }
    (exec </dev/tty) 2>/dev/null || { echo "there is no terminal to ask about sudo"; return 1; }
    local answer=
    if ! remembers declined; then
        {
            printf '\nThe set-up would like to run:\n'
            printf '    sudo %s\n' "$@"
            printf 'Go ahead? [y/N] '
        } >/dev/tty
        read -r -t 120 answer </dev/tty || true
        case $answer in [yY] | [yY][eE][sS]) return 0 ;; esac
        remember declined
    fi
    echo "sudo was declined"
    return 1
}

# as_root COMMAND...: run each apt command, split at spaces. The last one gives the status.
as_root() {
    local sudo= command status
    if [[ $(id -u) != 0 ]]; then
        if remembers "failed $*"; then
            echo "apt has failed"
            return 1
        fi
        ask_for_sudo "$@" || return 1
        sudo=sudo
    fi
    for command; do
        status=0
        $sudo $command >/dev/null || status=$?
    done
    if [[ $status != 0 ]]; then
        remember "failed $*"
        echo "apt has failed"
    fi
    return $status
}

# apt_install PACKAGE...: install the missing packages. Never name a package that contains a
# service, because apt would start it and enable it at boot. Use apt_unpack for such a package.
apt_install() (
    have apt-get || { echo "There is no apt-get. Install what Debian calls $*."; return 1; }
    lock apt
    local package missing= why="this target installs no system package"
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing="$missing $package"
    done
    [[ -n $missing ]] || return 0
    if [[ -z ${NO_SYSTEM_PACKAGES:-} ]]; then
        # Ubuntu's needrestart would restart the machine's services afterwards.
        local apt="env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get"
        local options="-qq -y --no-install-recommends -o DPkg::Lock::Timeout=120"
        # One unreachable source fails the update, yet the others may hold all that we need.
        if why=$(as_root "apt-get update -qq" "$apt install $options$missing"); then
            say "Installed with apt:$missing"
            return 0
        fi
    fi
    echo "Packages are missing, and $why. As root, run: apt-get install$missing"
    return 1
)

# apt_unpack FOLDER PACKAGE...: put their files in a new folder, and run none of their scripts.
apt_unpack() (
    local folder=$1 package why=
    shift
    have apt-get || { echo "There is no apt-get to fetch $*."; return 1; }
    lock apt
    rm -rf "$folder" && mkdir -p "$folder" && cd "$folder" || return 1
    download() { apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@" >&2; }
    if ! download "$@" 2>/dev/null; then
        why=$(as_root "apt-get update -qq") || true
        download "$@" || {
            echo "apt cannot fetch $*${why:+, and $why}. As root, run: apt-get update"
            return 1
        }
    fi
    for package in *.deb; do
        dpkg-deb --extract "$package" . && dpkg-deb --field "$package" Depends >>.depends &&
            rm "$package" || { echo "$package cannot be unpacked."; return 1; }
    done
)

# need COMMAND...: run one of the functions above, and exit through `cannot` if it fails.
need() {
    local why
    why=$("$@") || cannot "$why"
}

# use_debian RELEASE FOLDER: make apt read that release's packages, from this machine's mirror and
# into lists of our own, as if nothing were installed.
use_debian() {
    local mirror
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    [[ -n $mirror ]] || cannot "There is no Debian mirror among apt's sources."
    mkdir -p "$2"/{lists/partial,cache,parts}
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" \
        >"$2/sources.list"
    export APT_CONFIG=$2/apt.conf
    cat >"$APT_CONFIG" <<END
Dir::Etc::SourceList "$2/sources.list";
Dir::Etc::SourceParts "$2/parts";
Dir::State::Lists "$2/lists";
Dir::State::Status "/dev/null";
Dir::Cache "$2/cache";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
END
    apt-get update -qq --error-on=any >&2 || cannot "apt cannot read the package list of $1."
}
