// Multiplying on a sycl::queue, in USM memory. SYCL's binary interface changes between releases, so this is
// compiled in your build, and the library never sees it. It needs DPC++, and links with -lsycl -lOpenCL.
#pragma once

#include <sycl/backend/opencl.hpp>
#include <sycl/sycl.hpp>
#include <utility>

#include "tilemul/error.hpp"
#include "tilemul/plan.hpp"
#include "tilemul/xpu.hpp"

namespace tilemul::xpu {

class SyclQueue {
 public:
  // The queue must be in order, and of SYCL's OpenCL back end.
  explicit SyclQueue(sycl::queue queue) : queue_(std::move(queue)) {
    if (queue_.get_backend() != sycl::backend::opencl) {
      throw Error(
          ErrorCode::unsupported,
          "queue is not of SYCL's OpenCL back end, and tilemul cannot run on Level Zero or any other; "
          "choose an OpenCL device, as ONEAPI_DEVICE_SELECTOR=opencl:gpu does");
    }
    if (!queue_.is_in_order()) {
      throw Error(ErrorCode::invalid_argument,
                  "queue runs its commands out of order; make it with sycl::property::queue::in_order");
    }
    cl_command_queue native = sycl::get_native<sycl::backend::opencl>(queue_);
    clReleaseCommandQueue(native);  // queue_ keeps it alive.
    device_ = attach(native);
  }

  // For views of USM memory in the queue's context.
  [[nodiscard]] Device device() const { return device_; }

  // Queues what describe() returned, in order with the queue's other work. Planning and compiling happen
  // here, and throw. An error in the launch itself goes to the queue's asynchronous handler.
  sycl::event submit(const Description& call) {
    if (call.problem.device != device_) {
      throw Error(ErrorCode::invalid_argument, "the arrays are on " + name(call.problem.device) +
                                                   ", but the queue is on " + name(device_) +
                                                   "; give their views the queue's device()");
    }
    // DPC++ has no native commands on its OpenCL back end. A host task starts when what
    // precedes it has finished, and the run, having no stream, returns when it has.
    const auto run = [plan = Plan::cached(call.problem, call.options), arguments = call.arguments] {
      plan.run_with_scratch(arguments);
    };
    return queue_.submit([&](sycl::handler& handler) { handler.host_task(run); });
  }

 private:
  sycl::queue queue_;
  Device device_;
};

}  // namespace tilemul::xpu
