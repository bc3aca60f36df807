#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only
# One host's half of a benchmark, on a trunk of its own.
#
#   bench.sh SIZE CREDITS OPTIONS...
#
# Standard input brings the tbstream program, of SIZE bytes, and its end stops
# the run. Each OPTIONS is a list of words for one "tbstream bench".
set -euf

name=kselftest-bench
size=$1 credits=$2
shift 2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM PIPE
tbstream=$work/tbstream
head -c "$size" >"$tbstream"
chmod +x "$tbstream"
"$tbstream" --version >/dev/null

trap '"$tbstream" down --force $name || :; rm -rf "$work"' EXIT
"$tbstream" up $name --all-rings "--credits=$credits" --wait=30 >/dev/null

exec 3<&0
for options; do
	# shellcheck disable=SC2086
	"$tbstream" bench $name --json $options &
	bench=$!
	{ read -r _ <&3 || kill $bench; } >/dev/null 2>&1 &
	status=0
	wait $bench || status=$?
	kill $! 2>/dev/null || :
	[ $status = 0 ] || exit $status
done
