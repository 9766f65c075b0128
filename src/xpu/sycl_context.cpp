// On a queue that runs out of order, each kernel has a barrier before it and one after.
#include "xpu/sycl_context.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "core/text.hpp"
#include "xpu/ocloc.hpp"

namespace tilemul::xpu {
namespace {

constexpr std::size_t alignment_bytes = 256;

// Only the copy that is loaded already is sure to share its SYCL with the queues.
dpctl::Functions open_dpctl() {
  void* library = dlopen("libDPCTLSyclInterface.so", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) fail(ErrorCode::unavailable, "dpctl is not loaded; import it first");
  return {{library, "install dpctl 0.22 or later"}};
}

const dpctl::Functions& sycl() {
  static const dpctl::Functions api = open_dpctl();
  return api;
}

// `doing` completes "SYCL failed while".
SyclObject own(Handle object, dpctl::Delete* deleter, const char* doing) {
  if (object == nullptr)
    fail(ErrorCode::device_failed, "SYCL failed while ", doing, "; set DPCTL_VERBOSITY=warning to see why");
  return {object, deleter};
}

SyclObject context_of_queue(Handle queue) {
  return own(sycl().context_of(queue), sycl().delete_context, "reading a queue's context");
}

SyclObject device_of_queue(Handle queue) {
  return own(sycl().device_of(queue), sycl().delete_device, "reading a queue's device");
}

std::string take_text(const char* text) {
  const std::unique_ptr<const char, void (*)(const char*)> owned(text, sycl().delete_text);
  return text == nullptr ? "" : text;
}

// Its kernels are made once, since dpctl never destroys one of Level Zero's.
class Bundle {
 public:
  explicit Bundle(SyclObject bundle) : bundle_(std::move(bundle)) {}

  Handle kernel(const char* name) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = kernels_.find(name); found != kernels_.end()) return found->second.get();
    SyclObject made = own(sycl().kernel_of(bundle_.get(), name), sycl().delete_kernel, "making a kernel");
    return kernels_.emplace(name, std::move(made)).first->second.get();
  }

 private:
  SyclObject bundle_;
  std::mutex mutex_;
  std::map<std::string, SyclObject, std::less<>> kernels_;
};

void keep_order(Handle queue) {
  if (!sycl().is_in_order(queue)) own(sycl().barrier(queue), sycl().delete_event, "ordering a queue");
}

}  // namespace

SyclContext::SyclContext(Handle queue, Hardware hardware)
    : hardware_(std::move(hardware)),
      context_(context_of_queue(queue)),
      device_(device_of_queue(queue)),
      own_queue_(own(sycl().create_queue(context_.get(), device_.get(), nullptr, dpctl::in_order),
                     sycl().delete_queue, "making a queue")) {}

bool SyclContext::takes(Handle queue) const {
  return sycl().are_same_context(context_of_queue(queue).get(), context_.get()) &&
         sycl().are_same_device(device_of_queue(queue).get(), device_.get());
}

std::string SyclContext::interface() const {
  const int backend = sycl().backend_of(own_queue_.get());
  if (backend != dpctl::level_zero && backend != dpctl::opencl) {
    fail(ErrorCode::unsupported, hardware_.model,
         " is on a back end of SYCL that takes no SPIR-V; use Level Zero or OpenCL");
  }
  return backend == dpctl::opencl ? "SYCL on OpenCL" : "SYCL on Level Zero";
}

std::string SyclContext::toolchain() const {
  return concat("driver ", take_text(sycl().driver_version(device_.get())), ", ocloc ", ocloc_version());
}

std::string SyclContext::compile(const Program& program) const {
  return compile_to_spirv(program, hardware_);
}

Shared SyclContext::load(const std::string& binary, const std::string& options) const {
  const bool is_level_zero = sycl().backend_of(own_queue_.get()) == dpctl::level_zero;
  const std::string spelled = is_level_zero ? for_level_zero(options) : options;
  return std::make_shared<Bundle>(own(sycl().bundle_from_spirv(context_.get(), device_.get(), binary.data(),
                                                               binary.size(), spelled.c_str(), 0, nullptr),
                                      sycl().delete_bundle, "compiling a kernel"));
}

Shared SyclContext::upload(const device::Shape& shape) const {
  std::unique_lock lock(shapes_mutex_);
  if (spare_shapes_.empty()) spare_shapes_.push_back(allocate(sizeof shape));
  void* const spare = spare_shapes_.back();
  spare_shapes_.pop_back();
  lock.unlock();
  Shared memory(spare, [this](void* unused) {
    const std::scoped_lock returning(shapes_mutex_);
    spare_shapes_.push_back(unused);
  });
  copy(spare, &shape, sizeof shape);
  return memory;
}

void SyclContext::launch(const Launch& launch, const char* kernel_name, KernelArguments arguments,
                         Stream stream) const {
  const dpctl::Functions& api = sycl();
  Handle queue = queue_for(stream);
  Handle kernel = static_cast<Bundle*>(launch.program)->kernel(kernel_name);
  const SyclObject call = own(api.create_raw_argument(&arguments.call, sizeof arguments.call),
                              api.delete_raw_argument, "passing the scalars");
  std::array<const void*, 2 + device::array_limit> values{arguments.shape.get(), call.get()};
  std::ranges::copy(arguments.arrays, values.begin() + 2);
  std::array<int, values.size()> types{};
  types.fill(dpctl::pointer_argument);
  types[1] = dpctl::raw_argument;
  const std::array<std::size_t, 3> items{launch.work_groups * launch.work_items};
  const std::array<std::size_t, 3> group_items{launch.work_items};

  keep_order(queue);
  {
    const std::scoped_lock lock(running_mutex_);
    while (!running_.empty() && api.status_of(running_.front().event.get()) == dpctl::complete)
      running_.pop_front();
    running_.push_back(
        {own(api.launch(kernel, queue, values.data(), types.data(), 2 + arguments.arrays.size(), items.data(),
                        group_items.data(), 1, nullptr, 0),
             api.delete_event, "launching a kernel"),
         std::move(arguments.shape)});
  }
  keep_order(queue);
  if (stream.handle == nullptr) wait(stream);
}

// dpctl lets SYCL's exception through here.
void SyclContext::wait(Stream stream) const {
  Handle queue = queue_for(stream);
  try {
    sycl().wait_for_queue(queue);
  } catch (const std::exception& error) {
    fail(ErrorCode::device_failed, "SYCL failed while waiting for a queue: ", error.what());
  }
}

void* SyclContext::allocate(std::size_t bytes) const {
  void* memory = sycl().allocate(alignment_bytes, std::max<std::size_t>(bytes, 1), own_queue_.get());
  if (memory == nullptr) fail(ErrorCode::out_of_memory, "SYCL has no ", bytes, " bytes on ", hardware_.model);
  return memory;
}

void SyclContext::release(void* memory, Stream stream) const noexcept {
  try {
    if (stream.handle != nullptr) wait(stream);
    sycl().release(memory, own_queue_.get());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the queue's next use fails too.
  }
}

void SyclContext::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes == 0) return;
  own(sycl().copy(own_queue_.get(), to, from, bytes), sycl().delete_event, "copying");
  wait({});
}

Handle SyclContext::queue_for(Stream stream) const {
  if (stream.handle == nullptr) return own_queue_.get();
  if (!takes(stream.handle))
    fail(ErrorCode::invalid_argument, "stream is a queue of another SYCL context or device than the arrays'");
  return stream.handle;
}

std::string sycl_model_of(Handle queue) {
  return take_text(sycl().device_name(device_of_queue(queue).get()));
}

}  // namespace tilemul::xpu
