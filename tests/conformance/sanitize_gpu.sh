#!/usr/bin/env bash
# Runs each family of kernels under NVIDIA's compute-sanitizer: the conformance suite's small tier or, for
# racecheck, its tests of barriers; and a conversion of each kind.
# Prints a line for each tool and test, and the start of each report.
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

# check TOOL EXECUTABLE FILTER. A run that passes no test is a failure: the GPU may be missing.
check() {
  local log runs
  if log=$(compute-sanitizer --tool "$1" --error-exitcode 1 --print-limit 4 --show-backtrace no \
    "$2" --gtest_filter="$3" 2>&1) && grep -q '\[       OK \]' <<< "$log"; then
    runs=$(grep -oE '[0-9]+ passed on' <<< "$log" | awk '{ runs += $1 } END { print runs ? ", " runs " runs" : "" }')
    echo "clean   $1 ${3%%:*}: $(grep -c '\[       OK \]' <<< "$log") tests$runs"
  else
    echo "FAILED  $1 ${3%%:*}"$'\n'"$(grep -vE '^\[(-|=| RUN)' <<< "$log" | cut -c1-300 | head -30)"
    return 1
  fi
}
export -f check

# Compiling is far quicker outside the tools.
warm() { "$1" --gtest_filter="$2" --gtest_brief=1 | grep FAILED; }

# A fault ends all work in its process, so each group of tests has its own.
check_small_tier() {
  local groups=('cuda.small_schedules:cuda.small_clusters:cuda.small_splits:cuda.small_list'
    'cuda.small_scaled:cuda.small_packed:cuda.small_sparse'
    'cuda.small_grouped:cuda.small_named_formats'
    'cuda.small_portable_*')
  groups+=("cuda.small_*:-cuda.small_gathers:$(IFS=: && echo "${groups[*]}")")
  # synccheck calls it an overflow when cp.async.mbarrier.arrive raises a barrier's count, as it is meant to.
  [[ $1 == synccheck ]] || groups+=(cuda.small_gathers)
  warm "$conformance" 'cuda.small_*'
  printf '%s\0' "${groups[@]}" | xargs -0 -n 1 -P 0 bash -c 'check "$@"' check "$1" "$conformance"
}

# racecheck is very slow, and slower still beside another process. Nor can it follow one lane that arrives for all.
check_barriers() (
  export TILEMUL_TEST_EVERY_LANE_ARRIVES=1
  warm "$conformance" 'cuda.barriers_*'
  check racecheck "$conformance" 'cuda.barriers_*'
)

status=0
warm "$formats" "$conversions"
for tool in "${tools[@]}"; do
  check "$tool" "$formats" "$conversions" || status=1
  if [[ $tool == racecheck ]]; then check_barriers; else check_small_tier "$tool"; fi || status=1
done
exit $status
