// The part of OpenCL's binary interface that we use, so that building needs no OpenCL header. A test checks
// it against CL/cl.h where that is installed.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/library.hpp"

namespace tilemul::xpu::abi {

using Status = std::int32_t;
using Handle = void*;
using Count = std::uint32_t;  // Also the type of a query, and of a bool.
using Bits = std::uint64_t;
using std::size_t;

inline constexpr Status success = 0;
inline constexpr Status allocation_failure = -4;
inline constexpr Status out_of_host_memory = -6;
inline constexpr Status build_failure = -11;
inline constexpr Status invalid_buffer_size = -61;

inline constexpr Bits type_gpu = 4;
inline constexpr Bits type_all = 0xFFFFFFFF;
inline constexpr Bits out_of_order = 1;
inline constexpr Bits read_write = 1;
inline constexpr Bits read_only = 4;
inline constexpr Bits copy_host_pointer = 32;

inline constexpr Count device_type = 0x1000;
inline constexpr Count device_vendor_id = 0x1001;
inline constexpr Count device_compute_units = 0x1002;
inline constexpr Count device_work_group_size = 0x1004;
inline constexpr Count device_allocation_bytes = 0x1010;
inline constexpr Count device_local_bytes = 0x1023;
inline constexpr Count device_name = 0x102B;
inline constexpr Count device_driver_version = 0x102D;
inline constexpr Count device_version = 0x102F;
inline constexpr Count device_extensions = 0x1030;
inline constexpr Count device_platform = 0x1031;
inline constexpr Count device_ip_version = 0x4250;  // Of cl_intel_device_attribute_query.
inline constexpr Count queue_context = 0x1090;
inline constexpr Count queue_device = 0x1091;
inline constexpr Count queue_properties = 0x1093;
inline constexpr Count buffer_bytes = 0x1102;
inline constexpr Count program_devices = 0x1163;
inline constexpr Count program_binary_sizes = 0x1165;
inline constexpr Count program_binaries = 0x1166;
inline constexpr Count program_build_log = 0x1183;

using GetInfo = Status(Handle, Count, size_t, void*, size_t*);
using Counting = Status(Handle);  // Retains or releases.
using SetPointer = Status(Handle, Count, const void*);
using CopyPointers = Status(Handle, Count, void*, const void*, size_t, Count, const Handle*, Handle*);

struct Functions : Library {
  Status (*get_platforms)(Count, Handle*, Count*) = find("clGetPlatformIDs");
  Status (*get_devices)(Handle, Bits, Count, Handle*, Count*) = find("clGetDeviceIDs");
  void* (*get_extension)(Handle, const char*) = find("clGetExtensionFunctionAddressForPlatform");
  GetInfo* get_device_info = find("clGetDeviceInfo");
  GetInfo* get_queue_info = find("clGetCommandQueueInfo");
  GetInfo* get_buffer_info = find("clGetMemObjectInfo");
  GetInfo* get_program_info = find("clGetProgramInfo");
  Status (*get_build_info)(Handle, Handle, Count, size_t, void*, size_t*) = find("clGetProgramBuildInfo");

  Handle (*create_context)(const std::intptr_t*, Count, const Handle*, void*, void*,
                           Status*) = find("clCreateContext");
  Handle (*create_queue)(Handle, Handle, Bits, Status*) = find("clCreateCommandQueue");
  Handle (*create_buffer)(Handle, Bits, size_t, void*, Status*) = find("clCreateBuffer");
  Handle (*program_from_source)(Handle, Count, const char**, const size_t*,
                                Status*) = find("clCreateProgramWithSource");
  Handle (*program_from_binary)(Handle, Count, const Handle*, const size_t*, const unsigned char**, Status*,
                                Status*) = find("clCreateProgramWithBinary");
  Status (*build_program)(Handle, Count, const Handle*, const char*, void*, void*) = find("clBuildProgram");
  Handle (*create_kernel)(Handle, const char*, Status*) = find("clCreateKernel");
  Counting* retain_context = find("clRetainContext");
  Counting* retain_buffer = find("clRetainMemObject");
  Counting* release_buffer = find("clReleaseMemObject");
  Counting* release_program = find("clReleaseProgram");
  Counting* release_kernel = find("clReleaseKernel");

  Status (*set_argument)(Handle, Count, size_t, const void*) = find("clSetKernelArg");
  Status (*launch)(Handle, Handle, Count, const size_t*, const size_t*, const size_t*, Count, const Handle*,
                   Handle*) = find("clEnqueueNDRangeKernel");
  Status (*read_buffer)(Handle, Handle, Count, size_t, size_t, void*, Count, const Handle*,
                        Handle*) = find("clEnqueueReadBuffer");
  Status (*write_buffer)(Handle, Handle, Count, size_t, size_t, const void*, Count, const Handle*,
                         Handle*) = find("clEnqueueWriteBuffer");
  Status (*copy_buffer)(Handle, Handle, Handle, size_t, size_t, size_t, Count, const Handle*,
                        Handle*) = find("clEnqueueCopyBuffer");
  Status (*flush)(Handle) = find("clFlush");
  Status (*finish)(Handle) = find("clFinish");
  SetPointer* set_svm_argument = find("clSetKernelArgSVMPointer");
  CopyPointers* copy_svm = find("clEnqueueSVMMemcpy");
};

}  // namespace tilemul::xpu::abi
