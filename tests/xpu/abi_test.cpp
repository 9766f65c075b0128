// Our declarations of OpenCL's interface agree with Khronos's header.
#include <gtest/gtest.h>

#include "xpu/opencl_abi.hpp"

#if __has_include(<CL/cl.h>)
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

namespace tilemul::xpu::abi {
namespace {

TEST(OpenClAbi, ConstantsMatchTheHeader) {
  EXPECT_EQ(
      (std::vector{success, allocation_failure, out_of_host_memory, build_failure, invalid_buffer_size}),
      (std::vector{CL_SUCCESS, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY,
                   CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUFFER_SIZE}));
  EXPECT_EQ((std::vector{type_gpu, type_all, out_of_order, read_write, read_only, copy_host_pointer}),
            (std::vector<cl_bitfield>{CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ALL,
                                      CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_MEM_READ_WRITE,
                                      CL_MEM_READ_ONLY, CL_MEM_COPY_HOST_PTR}));
  EXPECT_EQ((std::vector{device_type, device_vendor_id, device_compute_units, device_work_group_size,
                         device_allocation_bytes, device_local_bytes, device_name, device_driver_version,
                         device_version, device_extensions, device_platform}),
            (std::vector<cl_uint>{CL_DEVICE_TYPE, CL_DEVICE_VENDOR_ID, CL_DEVICE_MAX_COMPUTE_UNITS,
                                  CL_DEVICE_MAX_WORK_GROUP_SIZE, CL_DEVICE_MAX_MEM_ALLOC_SIZE,
                                  CL_DEVICE_LOCAL_MEM_SIZE, CL_DEVICE_NAME, CL_DRIVER_VERSION,
                                  CL_DEVICE_VERSION, CL_DEVICE_EXTENSIONS, CL_DEVICE_PLATFORM}));
  EXPECT_EQ((std::vector{queue_context, queue_device, queue_properties, buffer_bytes, program_devices,
                         program_binary_sizes, program_binaries, program_build_log}),
            (std::vector<cl_uint>{CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE, CL_QUEUE_PROPERTIES, CL_MEM_SIZE,
                                  CL_PROGRAM_DEVICES, CL_PROGRAM_BINARY_SIZES, CL_PROGRAM_BINARIES,
                                  CL_PROGRAM_BUILD_LOG}));
}

}  // namespace
}  // namespace tilemul::xpu::abi
#else
TEST(OpenClAbi, ConstantsMatchTheHeader) { GTEST_SKIP() << "CL/cl.h is not installed"; }
#endif
