// The library takes the command's arguments, and keeps in memory the files that the command would write.
#include "xpu/ocloc.hpp"

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "core/library.hpp"

namespace tilemul::xpu {
namespace {

struct Ocloc : Library {
  int (*invoke)(unsigned, const char**, std::uint32_t, const char**, const std::uint64_t*, const char**,
                std::uint32_t, const char**, const std::uint64_t*, const char**, std::uint32_t*, char***,
                std::uint64_t**, char***) = find("oclocInvoke");
  int (*free_outputs)(std::uint32_t*, char***, std::uint64_t**, char***) = find("oclocFreeOutput");
};

Ocloc open_ocloc() {
  constexpr const char* remedy = "install intel-ocloc, which in Debian 12 is part of intel-opencl-icd";
  void* library = dlopen("libocloc.so", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    fail(ErrorCode::unavailable, "Intel's compiler ocloc could not be opened (", loader_error(), "); ",
         remedy);
  return {{library, remedy}};
}

// The file whose name ends in `wanted`. Any `source` is the file kernel.cl.
std::string run(std::vector<const char*> arguments, const std::string& source, std::string_view wanted) {
  static const Ocloc ocloc = open_ocloc();
  static std::mutex mutex;  // It does not promise to be thread-safe.
  const std::scoped_lock lock(mutex);
  const char* source_name = "kernel.cl";
  const char* text = source.c_str();
  const std::uint64_t bytes = source.size() + 1;
  std::uint32_t count = 0;
  char** contents = nullptr;
  std::uint64_t* sizes = nullptr;
  char** names = nullptr;
  const int status =
      ocloc.invoke(static_cast<unsigned>(arguments.size()), arguments.data(), source.empty() ? 0 : 1, &text,
                   &bytes, &source_name, 0, nullptr, nullptr, nullptr, &count, &contents, &sizes, &names);
  std::map<std::string, std::string> files;
  for (std::uint32_t file = 0; file < count; ++file) files[names[file]].assign(contents[file], sizes[file]);
  ocloc.free_outputs(&count, &contents, &sizes, &names);
  for (const auto& [name, content] : files) {
    if (status == 0 && name.ends_with(wanted)) return content;
  }
  fail(ErrorCode::compile_failed, "ocloc failed with status ", status, ":\n", files["stdout.log"].c_str());
}

}  // namespace

std::string ocloc_version() {
  const std::string text = run({"ocloc", "query", "OCL_DRIVER_VERSION"}, {}, "OCL_DRIVER_VERSION");
  return text.substr(0, text.find_first_not_of("0123456789."));
}

// The device decides which extensions the source sees. For one that is no Intel GPU, pvc has float64.
std::string compile_to_spirv(const Program& program, const Hardware& hardware) {
  const std::string device = hardware.is_intel_gpu ? concat(hardware.ip_version) : "pvc";
  return run({"ocloc", "-q", "-spv_only", "-file", "kernel.cl", "-device", device.c_str(), "-options",
              program.options.c_str()},
             program.source, ".spv");
}

}  // namespace tilemul::xpu
