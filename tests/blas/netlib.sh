#!/usr/bin/env bash
# Runs the GEMM sections of Netlib's level-3 testers (Debian's libblas-test) with our library preloaded.
# Usage: netlib.sh LIBRARY TESTERS_FOLDER
#
# The testers exit with 0 whatever happens, so their reports are matched, and the log of our kernel choices
# proves that it was our routine that they called.
set -euo pipefail
library=$(realpath "$1")
testers=$2
if [[ ! -x $testers/xblat3s ]]; then
  echo "Skipped: $testers has no testers. Install libblas-test."
  exit 77
fi
# A sanitizer's runtime must be loaded before all else.
preload="$(ldd "$library" | grep -oE '/[^ ]*/lib[at]san\.so[^ ]*' || true) $library"
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

# check TESTER INPUT ROUTINE PASSES
check() {
  # Only GEMM, and beside the usual sizes some that span several register tiles.
  sed -E -e '/GEMM|gemm/!s/ T PUT/ F PUT/' -e 's/^6( +NUMBER OF VALUES OF N)/8\1/' \
    -e 's/^([0-9] ){6}/0 1 2 3 5 9 33 64 /' "$testers/$2" |
    LD_LIBRARY_PATH=$testers LD_PRELOAD=$preload TILEMUL_LOG=1 "$testers/$1" > "$1.out" 2> "$1.log"
  cat ./*.out > report
  rm ./*.out
  if [[ $(grep -c "$3 *PASSED THE" report) != "$4" ]] || grep -qE 'FAIL|FATAL|SUSPECT' report; then
    cat report
    exit 1
  fi
  grep -q 'cpu_' "$1.log" || { echo "$1 never called tilemul"; exit 1; }
  grep 'PASSED THE' report
}

check xblat3s sblat3.in SGEMM 2
check xblat3d dblat3.in DGEMM 2
check xscblat3 sin3 cblas_sgemm 3
check xdcblat3 din3 cblas_dgemm 3
