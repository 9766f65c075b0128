// Opens the ICD loader, which in turn opens every vendor's driver.
#include "xpu/opencl.hpp"

#include "core/library.hpp"
#include "core/text.hpp"

namespace tilemul::xpu {
namespace {

abi::Functions open_loader() {
  void* library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorCode::unavailable, "OpenCL could not be opened (", loader_error(),
         "); install its loader and Intel's driver, such as Debian's intel-opencl-icd");
  }
  abi::Functions api{};
  const auto need = [library](auto& function, const char* symbol) {
    bind(library, function, symbol, "install a loader for OpenCL 2.0 or later");
  };
  need(api.get_platforms, "clGetPlatformIDs");
  need(api.get_devices, "clGetDeviceIDs");
  need(api.get_extension, "clGetExtensionFunctionAddressForPlatform");
  need(api.get_device_info, "clGetDeviceInfo");
  need(api.get_queue_info, "clGetCommandQueueInfo");
  need(api.get_buffer_info, "clGetMemObjectInfo");
  need(api.get_program_info, "clGetProgramInfo");
  need(api.get_build_info, "clGetProgramBuildInfo");
  need(api.create_context, "clCreateContext");
  need(api.create_queue, "clCreateCommandQueue");
  need(api.create_buffer, "clCreateBuffer");
  need(api.program_from_source, "clCreateProgramWithSource");
  need(api.program_from_binary, "clCreateProgramWithBinary");
  need(api.build_program, "clBuildProgram");
  need(api.create_kernel, "clCreateKernel");
  need(api.retain_context, "clRetainContext");
  need(api.retain_buffer, "clRetainMemObject");
  need(api.release_buffer, "clReleaseMemObject");
  need(api.release_program, "clReleaseProgram");
  need(api.release_kernel, "clReleaseKernel");
  need(api.set_argument, "clSetKernelArg");
  need(api.launch, "clEnqueueNDRangeKernel");
  need(api.read_buffer, "clEnqueueReadBuffer");
  need(api.write_buffer, "clEnqueueWriteBuffer");
  need(api.copy_buffer, "clEnqueueCopyBuffer");
  need(api.flush, "clFlush");
  need(api.finish, "clFinish");
  need(api.set_svm_argument, "clSetKernelArgSVMPointer");
  need(api.copy_svm, "clEnqueueSVMMemcpy");
  return api;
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

}  // namespace tilemul::xpu
