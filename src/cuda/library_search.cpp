// A library that a framework has already loaded comes first, so that a process holds one copy of each.
#include "cuda/library_search.hpp"

#include <dlfcn.h>

#include <cstdlib>

namespace tilemul::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int open_flags = RTLD_LAZY | RTLD_LOCAL;

void* open_in(const fs::path& folder, const ToolkitLibrary& library, int flags = open_flags) {
  for (const char* name : library.file_names) {
    if (void* handle = dlopen((folder / name).c_str(), flags)) return handle;
  }
  return nullptr;
}

void* open_wheel(const ToolkitLibrary& library) {
  // As a Python extension, this code lies in <site-packages>/tilemul.
  const fs::path packages = folder_holding(&open_flags).parent_path();
  if (packages.empty()) return nullptr;
  void* handle = open_in(packages / "nvidia/cu13/lib", library);
  return handle != nullptr ? handle : open_in(packages / "nvidia" / library.cuda12_package / "lib", library);
}

void* open_toolkit(const ToolkitLibrary& library) {
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): we never change the environment.
    const char* root = std::getenv(variable);
    if (root == nullptr || *root == '\0') continue;
    for (const char* folder : {"lib64", "lib"}) {
      if (void* handle = open_in(fs::path(root) / folder, library)) return handle;
    }
  }
  return open_in("/usr/local/cuda/lib64", library);
}

}  // namespace

void* search_for(const ToolkitLibrary& library) {
  void* handle = open_in({}, library, open_flags | RTLD_NOLOAD);
  if (handle == nullptr) handle = open_wheel(library);
  if (handle == nullptr) handle = open_in({}, library);
  return handle != nullptr ? handle : open_toolkit(library);
}

void* open_at(const fs::path& path, const ToolkitLibrary& library) {
  std::error_code error;
  return fs::is_directory(path, error) ? open_in(path, library) : dlopen(path.c_str(), open_flags);
}

fs::path folder_holding(const void* address) {
  Dl_info info{};
  if (dladdr(address, &info) == 0 || info.dli_fname == nullptr) return {};
  std::error_code error;
  return fs::absolute(info.dli_fname, error).parent_path();
}

}  // namespace tilemul::cuda
