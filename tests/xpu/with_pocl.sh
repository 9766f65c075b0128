#!/bin/sh
# Runs a command on the PoCL in the folder that is given first, or else on the machine's own OpenCL.
# That PoCL brings a newer C++ library than the system's, so its folder is for this one command only.
set -eu
pocl=$1
shift
if [ -d "$pocl/etc/OpenCL/vendors" ]; then
  export OCL_ICD_VENDORS="$pocl/etc/OpenCL/vendors" POCL_CACHE_DIR="$pocl/cache"
  export LD_LIBRARY_PATH="$pocl/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi
exec "$@"
