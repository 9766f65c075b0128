// Finds the libraries of the CUDA toolkit, which may be installed in many places or not at all.
#pragma once

#include <filesystem>
#include <span>

namespace tilemul::cuda {

struct ToolkitLibrary {
  std::span<const char* const> file_names;  // The newest version first.
  const char* cuda12_package;               // Its folder under nvidia/, in the wheels for CUDA 12.
};

// Takes the first of: one that the process has already loaded, NVIDIA's wheel beside this code, the loader's
// search path, and a toolkit. Null if there is none.
[[nodiscard]] void* search_for(const ToolkitLibrary& library);

// `path` is the file, or a folder that holds it. Null if it cannot be opened.
[[nodiscard]] void* open_at(const std::filesystem::path& path, const ToolkitLibrary& library);

// Of the shared object that an address lies in. Empty if that is not known.
[[nodiscard]] std::filesystem::path folder_holding(const void* address);

}  // namespace tilemul::cuda
