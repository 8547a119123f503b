# What every tier starts with. It leaves the shell at the root of the repository.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.."

# Unlike $HOME, a tilde falls back on the password file.
readonly cache=${XDG_CACHE_HOME:-~/.cache}/ringfold
mkdir -p "$cache"

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

need_root() {
    ((EUID == 0)) || die "this tier needs root"
}

# Tiers run side by side, and apt does not wait for itself.
apt-get() {
    flock "$cache/apt.lock" apt-get "$@"
}

# Installs those of these Debian packages that are missing.
need_packages() {
    local missing=() package
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || die "install these packages, or run as root: ${missing[*]}"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Runs the ignored tests of one test binary whose names contain a text. There must be some.
run_ignored() {
    local command=(cargo test --locked --workspace --test "$1" -- --ignored "${@:2}")
    [[ $("${command[@]}" --list) == *": test"* ]] || die "no ignored test of $1 matches '${*:2}'"
    "${command[@]}"
}

# Makes a virtual environment, unless it is there, and installs these packages in it.
need_environment() {
    [[ -x $1/bin/pip ]] || python3 -m venv "$1"
    "$1/bin/pip" install -q --disable-pip-version-check "${@:2}"
}

# Builds in the dev profile, and links the package, its entry points and the command into a virtual
# environment. These are the arguments that the Rust tests build with, so nothing is compiled twice.
link_package() {
    cargo build --locked --quiet --workspace --lib --bins --examples
    "$1/bin/python" tests/python/link_package.py "${CARGO_TARGET_DIR:-target}/debug"
}
