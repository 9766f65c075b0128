#!/usr/bin/env bash
# Runs each family of kernels under NVIDIA's compute-sanitizer: the conformance suite's small tier, and a
# conversion of each kind. Prints a line for each run, and the start of each report.
# Usage: sanitize_gpu.sh BUILD_FOLDER [TOOL...]
set -uo pipefail
conformance=$1/tests/conformance/tilemul_conformance
formats=$1/tests/formats/tilemul_format_tests
shift
tools=("$@")
((${#tools[@]})) || tools=(memcheck synccheck racecheck)
command -v compute-sanitizer > /dev/null || { echo 'compute-sanitizer is missing; it comes with the CUDA toolkit'; exit 1; }

# memcheck takes a cp.async to read all 16 bytes, even where it is told to read fewer and fill in zeros.
export TILEMUL_TEST_UNIT_BYTES=16

conversions='gpu.quantize_tensor:gpu.quantize_1x128*:gpu.quantize_128x128:gpu.quantize_*cluster'
conversions+=':gpu.quantize_ragged_a:gpu.pack_int4_with_zeros:gpu.pack_nvfp4:gpu.prune_greedy:gpu.compress_goes*'

# check TOOL EXECUTABLE FILTER [FLAG...]. A run that passes no test is a failure: the GPU may be missing.
check() {
  local log runs name
  name="$1 $(basename "$2")"
  # Compiling is far quicker outside the tool.
  "$2" --gtest_filter="$3" --gtest_brief=1 | grep FAILED
  if log=$(compute-sanitizer --tool "$1" --error-exitcode 1 --print-limit 4 --show-backtrace no \
    "$2" --gtest_filter="$3" "${@:4}" 2>&1) && grep -q '\[       OK \]' <<< "$log"; then
    runs=$(grep -oE '[0-9]+ passed on' <<< "$log" | awk '{ runs += $1 } END { print runs ? ", " runs " runs" : "" }')
    echo "clean   $name: $(grep -c '\[       OK \]' <<< "$log") tests$runs"
  else
    echo "FAILED  $name"$'\n'"$(grep -vE '^\[(-|=| RUN)' <<< "$log" | cut -c1-300 | head -30)"
    return 1
  fi
}

check_multiplies() (
  # synccheck calls it an overflow when cp.async.mbarrier.arrive raises a barrier's count, as it is meant to.
  [[ $1 != synccheck ]] || export TILEMUL_TEST_LOADERS_WAIT=1
  # racecheck does not see that one lane's arrival, after the warp has met, orders the other lanes' accesses too.
  [[ $1 != racecheck ]] || export TILEMUL_TEST_EVERY_LANE_ARRIVES=1
  check "$1" "$conformance" 'cuda.small_*' --workers=1
)

# One at a time: beside another process, a kernel under racecheck is slow enough to be taken for a hang.
status=0
for tool in "${tools[@]}"; do
  check "$tool" "$formats" "$conversions" || status=1
  check_multiplies "$tool" || status=1
done
exit $status
