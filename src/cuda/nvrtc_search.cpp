// Where NVRTC is looked for.
#include "cuda/nvrtc_search.hpp"

#include <array>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "cuda/library.hpp"

namespace tilemul::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::array library_names{"libnvrtc.so.13", "libnvrtc.so.12"};
constexpr int open_flags = RTLD_LAZY | RTLD_LOCAL;

void* open_by_name(const fs::path& folder, int flags) {
  for (const char* name : library_names) {
    if (void* library = dlopen((folder / name).c_str(), flags)) return library;
  }
  return nullptr;
}

fs::path folder_holding(const void* address) {
  Dl_info info{};
  if (dladdr(address, &info) == 0 || info.dli_fname == nullptr) return {};
  std::error_code error;
  return fs::absolute(info.dli_fname, error).parent_path();
}

// NVRTC opens its built-ins by name alone, which fails outside the loader's path unless they are already
// loaded.
void preload_builtins(void* library) {
  std::error_code error;
  const fs::path folder = folder_holding(dlsym(library, "nvrtcVersion"));
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with("libnvrtc-builtins.so."))
      dlopen(entry->path().c_str(), open_flags);
  }
}

void* open_wheel() {
  // As a Python extension, this code lies in <site-packages>/tilemul.
  const fs::path packages = folder_holding(&library_names).parent_path();
  if (packages.empty()) return nullptr;
  void* library = open_by_name(packages / "nvidia/cu13/lib", open_flags);
  return library != nullptr ? library : open_by_name(packages / "nvidia/cuda_nvrtc/lib", open_flags);
}

void* open_toolkit() {
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    const char* root =
        std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): we never change the environment.
    if (root == nullptr || *root == '\0') continue;
    for (const char* folder : {"lib64", "lib"}) {
      if (void* library = open_by_name(fs::path(root) / folder, open_flags)) return library;
    }
  }
  return open_by_name("/usr/local/cuda/lib64", open_flags);
}

void* search() {
  void* library = open_by_name({}, open_flags | RTLD_NOLOAD);
  if (library == nullptr) library = open_wheel();
  if (library == nullptr) library = open_by_name({}, open_flags);
  return library != nullptr ? library : open_toolkit();
}

void* open_at(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error) ? open_by_name(path, open_flags) : dlopen(path.c_str(), open_flags);
}

}  // namespace

void* open_nvrtc(const std::string& setting) {
  void* library = setting.empty() ? search() : open_at(setting);
  if (library == nullptr) {
    fail(ErrorCode::unavailable, "NVRTC, which compiles the GPU kernels, was not found",
         setting.empty() ? "" : concat(" at cuda.nvrtc_path=\"", setting, "\" (", loader_error(), ')'),
         "; run `pip install nvidia-cuda-nvrtc` (nvidia-cuda-nvrtc-cu12 under a CUDA 12 driver), install a "
         "CUDA toolkit, or point TILEMUL_CUDA_NVRTC_PATH at "
         "libnvrtc.so");
  }
  preload_builtins(library);
  return library;
}

}  // namespace tilemul::cuda
