# What the tiers of other launchers share. It follows tests/tiers/common.sh.
need_root
need_packages slurm-wlm munge iproute2 procps bsdutils

cargo build --locked --quiet --workspace --lib --bins --examples
TEST_LAUNCHED=$(readlink -f "${CARGO_TARGET_DIR:-target}/debug/examples/launched")
export TEST_LAUNCHED

# Runs a script of this folder beside three hosts, which are a Slurm cluster too.
on_cluster() {
    tests/with-hosts 3 tests/launchers/with-slurm "tests/launchers/$1" "${@:2}"
}

# need_conda NAME PACKAGE...: installs from conda-forge in $cache/NAME, as benchmarks/race does.
need_conda() {
    local prefix=$cache/$1 conda
    (
        flock 9
        [[ -e $prefix/.installed ]] && exit
        conda=$(command -v micromamba || command -v mamba || command -v conda) ||
            die "installing $2 needs micromamba, mamba or conda on PATH"
        rm -rf "$prefix"
        "$conda" create -y -q -p "$prefix" --override-channels -c conda-forge "${@:2}"
        touch "$prefix/.installed"
    ) 9>"$prefix.lock"
}
