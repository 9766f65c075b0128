#!/usr/bin/env bash
# Fails if a file built for one instruction set defines a symbol outside its own namespace, which the linker
# could give to code that runs on any processor, or has an initialiser, which would run on all of them.
# Usage: isolation.sh NM OBJECT...
set -euo pipefail
nm=$1
shift
checked=0
for object in "$@"; do
  [[ $object == */cpu/isa/* ]] || continue
  isa=$(basename "$object" .cpp.o)
  # The first is the compiler's own pointer for unwinding; the rest are its helpers for sanitizers.
  shared=$("$nm" --defined-only --extern-only "$object" | grep -vE 'DW\.ref\.|__odr_asan|__clang_call' |
    grep -v "7tilemul3cpu${#isa}$isa" || true)
  shared+=$("$nm" "$object" | grep _GLOBAL__sub_I_ || true)
  if [[ -n $shared ]]; then
    echo "$object shares code with other instruction sets:"
    c++filt <<< "$shared"
    exit 1
  fi
  checked=$((checked + 1))
done
echo "$checked instruction sets keep to their namespaces"
((checked > 0))
