# shellcheck shell=bash
# Sourced by the other scripts: moves to the checkout, and installs what is missing.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export EXPERT_ARENA_CACHE="${EXPERT_ARENA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/expert-arena}"
export PYTHONDONTWRITEBYTECODE=1
mkdir -p "$EXPERT_ARENA_CACHE"

# Runs a command while no other script of ours installs anything, where there is flock.
alone() {
    (
        if command -v flock >/dev/null; then flock 9; fi
        "$@"
    ) 9>"$EXPERT_ARENA_CACHE/install.lock"
}

# shellcheck disable=SC2034
BUILD_PACKAGES=(build-essential cmake ninja-build ccache libssl-dev python3-venv)
# shellcheck disable=SC2034
WINDOWS_PACKAGES=(g++-mingw-w64-x86-64-posix gcc-mingw-w64-x86-64-posix wine wine64)

# Installs Debian packages, or names them where it may not.
need_packages() {
    local package missing=() as_root=()
    if ! command -v dpkg-query >/dev/null; then
        echo "Assuming that the equivalents of these Debian packages are installed: $*" >&2
        return
    fi
    for package in "$@"; do
        [[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        if ! sudo -n true 2>/dev/null; then
            echo "Missing packages. Run: sudo apt-get install ${missing[*]}" >&2
            exit 1
        fi
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    alone "${as_root[@]}" apt-get update -qq
    alone "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs Python packages into an environment of the project's own, and puts it on the path.
need_python() {
    local environment="$EXPERT_ARENA_CACHE/python-dev"
    alone test -x "$environment/bin/pip" || alone python3 -m venv "$environment"
    PATH="$environment/bin:$PATH"
    alone pip install --quiet --disable-pip-version-check "$@"
}
