// Finds NVRTC.
#pragma once

#include <string>

namespace tilemul::cuda {

// Opens the library at `setting`, a file or a folder. If that is empty it takes the first of: one that the
// process has already loaded, NVIDIA's wheel beside this code, the loader's search path,
// and a toolkit. Throws, with the remedy, if there is none.
[[nodiscard]] void* open_nvrtc(const std::string& setting);

}  // namespace tilemul::cuda
