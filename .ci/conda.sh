# Sourced by the scripts that need conda-forge's packages.

# conda_prefix NAME PACKAGE...: installs the packages once, and prints where they are.
conda_prefix() {
    local prefix=${GREENROOM_TOOLS:-$PWD/target/tools}/$1
    shift
    if [[ ! -e $prefix/.installed ]]; then
        command -v micromamba >/dev/null || { echo "this needs micromamba on the PATH" >&2; return 1; }
        micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
        touch "$prefix/.installed"
    fi
    echo "$prefix"
}
