// The part of dpctl's C interface to SYCL that we use. SYCL's own interface is C++, and its binary form
// changes between releases. Each of dpctl's handles is the address of a SYCL object. Failure gives a null
// handle.
#pragma once

#include <cstddef>

#include "core/library.hpp"

namespace tilemul::xpu::dpctl {

using Handle = void*;
using std::size_t;

inline constexpr int level_zero = 1 << 17;
inline constexpr int opencl = 1 << 18;
inline constexpr int in_order = 2;
inline constexpr int complete = 3;
inline constexpr int pointer_argument = 10;
inline constexpr int raw_argument = 13;

using Delete = void(Handle);

struct Functions : Library {
  void (*delete_text)(const char*) = find("DPCTLCString_Delete");

  const char* (*device_name)(Handle) = find("DPCTLDevice_GetName");
  const char* (*driver_version)(Handle) = find("DPCTLDevice_GetDriverVersion");
  bool (*are_same_device)(Handle, Handle) = find("DPCTLDevice_AreEq");
  Delete* delete_device = find("DPCTLDevice_Delete");
  bool (*are_same_context)(Handle, Handle) = find("DPCTLContext_AreEq");
  Delete* delete_context = find("DPCTLContext_Delete");

  Handle (*create_queue)(Handle, Handle, void (*)(int), int) = find("DPCTLQueue_Create");
  Handle (*context_of)(Handle) = find("DPCTLQueue_GetContext");
  Handle (*device_of)(Handle) = find("DPCTLQueue_GetDevice");
  int (*backend_of)(Handle) = find("DPCTLQueue_GetBackend");
  bool (*is_in_order)(Handle) = find("DPCTLQueue_IsInOrder");
  Delete* delete_queue = find("DPCTLQueue_Delete");

  // Releases after 0.22 have the last two parameters, for specialisation constants. 0.22 never reads them.
  Handle (*bundle_from_spirv)(Handle, Handle, const void*, size_t, const char*, size_t,
                              const void*) = find("DPCTLKernelBundle_CreateFromSpirv");
  Handle (*kernel_of)(Handle, const char*) = find("DPCTLKernelBundle_GetKernel");
  Delete* delete_bundle = find("DPCTLKernelBundle_Delete");
  Delete* delete_kernel = find("DPCTLKernel_Delete");
  Handle (*create_raw_argument)(void*, size_t) = find("DPCTLRawKernelArg_Create");
  Delete* delete_raw_argument = find("DPCTLRawKernelArg_Delete");

  // These give an event.
  Handle (*launch)(Handle, Handle, const void* const*, const int*, size_t, const size_t*, const size_t*,
                   size_t, const Handle*, size_t) = find("DPCTLQueue_SubmitNDRange");
  Handle (*barrier)(Handle) = find("DPCTLQueue_SubmitBarrier");
  Handle (*copy)(Handle, void*, const void*, size_t) = find("DPCTLQueue_Memcpy");

  int (*status_of)(Handle) = find("DPCTLEvent_GetCommandExecutionStatus");
  void (*wait_for_queue)(Handle) = find("DPCTLQueue_Wait");
  Delete* delete_event = find("DPCTLEvent_Delete");

  void* (*allocate)(size_t, size_t, Handle) = find("DPCTLaligned_alloc_device");
  void (*release)(void*, Handle) = find("DPCTLfree_with_queue");
};

}  // namespace tilemul::xpu::dpctl
