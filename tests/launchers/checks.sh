# What the scripts in this folder share. They run under tests/with-hosts, and $launched is the
# program in tests/examples/launched.rs.
set -euo pipefail

[[ -e /run/hosts/h3 ]] || { echo "run this under tests/with-hosts 3" >&2 && exit 2; }
readonly launched=${TEST_LAUNCHED:?} scratch=$(mktemp -d /run/test.XXXXXX)
# A new home that all hosts share, so the first job also races to make the secret.
export HOME=$scratch/home RINGFOLD_TIMEOUT=90s
mkdir "$HOME"
cd "$scratch"

# As on many real hosts, each one's own name leads to loopback, and all have the same docker0.
for host in h1 h2 h3; do
    sed "s/.* $host$/127.0.1.1 $host/" /etc/hosts >"names-$host"
    on "$host" sh -ec "mount --bind names-$host /etc/hosts
        ip link add docker0 up type veth peer name guest; ip link set guest up
        ip address add 198.19.0.1/24 dev docker0"
done

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# expect TITLE "RANK/SIZE@HOST ..." COMMAND...
expect() {
    local title=$1 wanted=$2 output
    output=$(timeout -k 5 150 "${@:3}" 2>&1 </dev/null) || fail "$title: status $?"$'\n'"$output"
    [[ $(grep -oE '[0-9]+/[0-9]+@[a-z0-9]+' <<<"$output" | sort | xargs) == "$wanted" ]] ||
        fail "$title: wanted $wanted"$'\n'"$output"
    echo "ok: $title"
}

# A launcher that kills a failed job may drop its last output, so this rank's errors go to a file.
readonly failing=$scratch/failing
printf '#!/bin/sh\nexec "%s" 2>>"%s"\n' "$launched" "$scratch/errors" >"$failing"
chmod +x "$failing"

# refuse TITLE PATTERN COMMAND...: $failing gives that error, and not by waiting out its timeout.
refuse() {
    local title=$1 pattern=$2 output status=0 start=$SECONDS
    : >errors
    output=$(timeout -k 5 80 "${@:3}" 2>&1 </dev/null) || status=$?
    [[ $status != 0 && $((SECONDS - start)) -lt 80 && $(<errors) == *$pattern* ]] ||
        fail "$title: status $status"$'\n'"$output"$'\n'"$(<errors)"
    echo "ok: $title"
}

# hold COUNT LAUNCHER...: starts a job of COUNT ranks, which keeps its group until `release`.
hold() {
    local count=$1 tries
    mkdir held
    timeout 300 "${@:2}" "$launched" hold "$scratch/held" >held.log 2>&1 </dev/null &
    holder=$!
    for ((tries = 0; tries < 1000; tries++)); do
        (($(ls held | wc -l) == count)) && return
        sleep 0.1
    done
    fail "the held job did not start: $(<held.log)"
}

release() {
    rm -r held
    wait "$holder" || fail "the held job failed: $(<held.log)"
}

# The TCP addresses on which a host's ranks listen. Older Hydras leak their own socket to them.
listening() {
    on "$1" ss -Hltnp | awk '/"launched"/ && !/"mpiexec/ { print $4 }'
}

# The held job is all on this host.
expect_unreachable() {
    [[ $(on "$1" ss -Hlxp) == *'"launched"'* ]] || fail "no rank is seen on $1"
    ! listening "$1" | grep -v '^127\.0\.0\.1:' || fail "a one-host job listens on the network"
    echo "ok: a one-host job is unreachable from the network"
}

# Gives each host a home of its own, and back.
part_homes() {
    for host in h1 h2 h3; do on "$host" mount -t tmpfs tmpfs "$HOME"; done
}

share_homes() {
    for host in h1 h2 h3; do on "$host" umount "$HOME"; done
}

# The secret is private, and no job has left anything beside it.
expect_tidy_home() {
    [[ $(cd "$HOME/.config/ringfold" && stat -c '%n %a' . *) == $'. 700\nsecret 600' ]] ||
        fail "$(ls -la "$HOME/.config/ringfold")"
    echo "ok: the home holds one private secret"
}
