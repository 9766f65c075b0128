// Opens the ICD loader, which in turn opens every vendor's driver.
#include "xpu/opencl.hpp"

#include "core/text.hpp"

namespace tilemul::xpu {
namespace {

abi::Functions open_loader() {
  void* library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorCode::unavailable, "OpenCL could not be opened (", loader_error(),
         "); install its loader and Intel's driver, such as Debian's intel-opencl-icd");
  }
  return {{library, "install a loader for OpenCL 2.0 or later"}};
}

}  // namespace

const abi::Functions& opencl() {
  static const abi::Functions api = open_loader();
  return api;
}

void check(abi::Status status, const char* doing) {
  if (status == abi::success) return;
  const bool lacks_memory = status == abi::allocation_failure || status == abi::out_of_host_memory ||
                            status == abi::invalid_buffer_size;
  fail(lacks_memory ? ErrorCode::out_of_memory : ErrorCode::device_failed, "OpenCL ",
       lacks_memory ? "ran out of memory" : "failed", " while ", doing, ", with error ", status,
       " of CL/cl.h");
}

bool has_extension(Handle device, const char* extension) {
  return concat(' ', query_text(opencl().get_device_info, device, abi::device_extensions), ' ')
             .find(concat(' ', extension, ' ')) != std::string::npos;
}

}  // namespace tilemul::xpu
