# Sourced by the scripts that install things, which set $checkout. Everything here writes to
# standard error, so that a command's own output can be piped.

KUBERNETES=1.34
venv=$checkout/.venv
tools=$checkout/.tools

say() { printf '%s\n' "$*" >&2; }

have() { PATH=$PATH:/usr/sbin command -v "$1" >/dev/null 2>&1; }

# find_python CONDITION NAME...: prints the first Python whose version `v` meets the condition.
find_python() {
    local condition=$1 name
    shift
    for name in "$@"; do
        if "$name" -c "import sys; v = sys.version_info; sys.exit(not ($condition))" 2>/dev/null; then
            command -v "$name"
            return
        fi
    done
    return 1
}

# Fails, and never asks for a password, where it may not install.
install_system_package() {
    local package=$1 as_root=env
    [ -z "${WAKELINE_NO_SYSTEM_PACKAGES:-}" ] || return 1
    if have brew; then
        say "Installing $package with Homebrew."
        NONINTERACTIVE=1 brew install "$package" </dev/null >&2
        return
    fi
    if [ "$(id -u)" != 0 ]; then
        have sudo && sudo -n true 2>/dev/null || return 1
        as_root="sudo -n env"
    fi
    if have apt-get; then
        say "Installing $package with apt-get."
        $as_root apt-get update -qq </dev/null >&2 || true
        $as_root DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq -y --no-install-recommends "$package" </dev/null >/dev/null
    elif have dnf; then
        say "Installing $package with dnf."
        $as_root dnf install -q -y "$package" </dev/null >&2
    elif have apk; then
        say "Installing $package with apk."
        $as_root apk add -q "$package" </dev/null >&2
    else
        return 1
    fi
}

# from_conda_forge FOLDER PACKAGE...
from_conda_forge() {
    local folder=$1 conda action=create
    shift
    [ ! -d "$folder/conda-meta" ] || action=install
    for conda in micromamba mamba conda; do
        if have "$conda"; then
            say "Installing $* from conda-forge into $folder."
            "$conda" "$action" --yes --quiet --prefix "$folder" \
                --override-channels --channel conda-forge "$@" </dev/null >&2
            return
        fi
    done
    return 1
}

make_venv() {
    local python
    if ! python=$(find_python "v >= (3, 11)" python3 python3.14 python3.13 python3.12 python3.11 python); then
        say "Wakeline needs Python 3.11 or newer, and none is on PATH. Install one and try again."
        exit 1
    fi
    # Debian and Ubuntu ship this part of Python separately.
    if ! "$python" -c "import ensurepip" 2>/dev/null && ! install_system_package python3-venv; then
        say "$python cannot make an environment. Install the python3-venv package and try again."
        exit 1
    fi
    say "Making a Python environment in $venv."
    "$python" -m venv --clear "$venv" >&2
}

# install_wakeline [EXTRA]: does nothing while the requirements are the same as last time.
install_wakeline() {
    local extra=${1:-} wanted
    wanted="$checkout $(cat "$checkout/pyproject.toml" "$checkout/constraints.txt" | cksum)"
    if [ -x "$venv/bin/python" ] && [ "$(cat "$venv/installed$extra" 2>/dev/null)" = "$wanted" ]; then
        return
    fi
    "$venv/bin/python" -m pip --version >/dev/null 2>&1 || make_venv
    say "Installing Wakeline and its Python packages."
    # From inside the checkout, because pip splits some of its paths at spaces.
    (cd "$checkout" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --constraint constraints.txt --editable ".${extra:+[$extra]}" </dev/null >&2)
    printf '%s\n' "$wanted" | tee "$venv/installed" >"$venv/installed$extra"
}

# want_system_program NAME CONSEQUENCE: tries once for each environment, since trying is slow.
want_system_program() {
    local name=$1 consequence=$2
    if have "$name" || [ -e "$venv/tried-$name" ]; then
        return
    fi
    install_system_package "$name" || say "Could not install $name from the system's packages. $consequence"
    touch "$venv/tried-$name"
}
