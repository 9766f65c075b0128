// Finds the machine's OpenCL devices, and adopts users' contexts.
#include "xpu/context.hpp"

#include <algorithm>
#include <deque>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "core/text.hpp"
#include "tilemul/xpu.hpp"
#include "xpu/opencl_context.hpp"
#include "xpu/sycl_context.hpp"

namespace tilemul::xpu {
namespace {

constexpr abi::Count intel = 0x8086;

// Opening OpenCL starts every vendor's driver, which a machine without an Intel GPU should be spared.
bool kernel_knows_an_intel_gpu() {
  std::error_code error;
  for (std::filesystem::directory_iterator node("/sys/class/drm", error), end; !error && node != end;
       node.increment(error)) {
    abi::Count vendor = 0;
    if (std::ifstream(node->path() / "device/vendor") >> std::hex >> vendor && vendor == intel) return true;
  }
  return false;
}

Hardware describe_device(Handle device) {
  abi::GetInfo* const get = opencl().get_device_info;
  return {.model = query_text(get, device, abi::device_name),
          .driver = concat(query_text(get, device, abi::device_version), ' ',
                           query_text(get, device, abi::device_driver_version)),
          .is_intel_gpu = query<abi::Count>(get, device, abi::device_vendor_id) == intel &&
                          (query<abi::Bits>(get, device, abi::device_type) & abi::type_gpu) != 0,
          // Arc A has DPAS too, but on sub-groups of 8. It lacks the block loads.
          .has_engine = has_extension(device, "cl_intel_subgroup_matrix_multiply_accumulate") &&
                        has_extension(device, "cl_intel_subgroup_2d_block_io"),
          .has_float64 = has_extension(device, "cl_khr_fp64"),
          .compute_units = query<abi::Count>(get, device, abi::device_compute_units),
          .work_group_items = query<std::int64_t>(get, device, abi::device_work_group_size),
          .local_bytes = query<std::int64_t>(get, device, abi::device_local_bytes),
          .ip_version = has_extension(device, "cl_intel_device_attribute_query")
                            ? query<abi::Count>(get, device, abi::device_ip_version)
                            : 0};
}

// A loader with no drivers, and a driver with no devices, both report an error.
template <class Function, class... Subject>
std::vector<Handle> enumerate(Function* function, Subject... subject) {
  abi::Count count = 0;
  if (function(subject..., 0, nullptr, &count) != abi::success || count == 0) return {};
  std::vector<Handle> handles(count);
  check(function(subject..., count, handles.data(), nullptr), "listing devices");
  return handles;
}

struct Entry {
  Handle device;
  Hardware hardware;
  std::unique_ptr<const Context> context{};  // The machine's own devices get theirs at first use.
};

class Registry {
 public:
  Registry() {
    for (Handle platform : enumerate(opencl().get_platforms)) {
      for (Handle device : enumerate(opencl().get_devices, platform, abi::type_all))
        entries_.push_back({device, describe_device(device)});
    }
    const auto others = std::ranges::stable_partition(
        entries_, [](const Entry& entry) { return entry.hardware.is_intel_gpu; });
    own_devices_ = static_cast<int>(entries_.size());
    intel_gpus_ = own_devices_ - static_cast<int>(others.size());
  }

  [[nodiscard]] int listed(const Settings& settings) const {
    return settings.opencl_devices == "all" ? own_devices_ : intel_gpus_;
  }

  Entry& at(Device device) {
    const std::scoped_lock lock(mutex_);
    if (device.index < 0 || device.index >= std::ssize(entries_)) {
      fail(ErrorCode::unavailable, "there is no ", name(device), ": OpenCL has ", own_devices_, " devices, ",
           intel_gpus_, " of them Intel GPUs; install Intel's driver, such as Debian's intel-opencl-icd");
    }
    return entries_[static_cast<std::size_t>(device.index)];
  }

  const Context& context_of(Device device) {
    Entry& entry = at(device);
    const std::scoped_lock lock(mutex_);
    if (!entry.context) {
      entry.context = std::make_unique<OpenClContext>(
          create("making a context", opencl().create_context, nullptr, 1, &entry.device, nullptr, nullptr),
          entry.device);
    }
    return *entry.context;
  }

  Device adopt(Handle context, Handle device) {
    const std::scoped_lock lock(mutex_);
    const Device found = find<OpenClContext>(
        [&](const OpenClContext& each) { return each.handle == context && each.device == device; });
    if (found.index == std::ssize(entries_)) {
      entries_.push_back({device, describe_device(device), std::make_unique<OpenClContext>(context, device)});
      check(opencl().retain_context(context), "keeping a context");
    }
    return found;
  }

  // dpctl does not tell a device's extensions or its architecture, so OpenCL's device of that name does.
  Device adopt_sycl(Handle queue) {
    const std::scoped_lock lock(mutex_);
    const Device found = find<SyclContext>([&](const SyclContext& each) { return each.takes(queue); });
    if (found.index < std::ssize(entries_)) return found;
    const std::string model = sycl_model_of(queue);
    const auto last = entries_.begin() + own_devices_;
    const auto twin =
        std::find_if(entries_.begin(), last, [&](const Entry& each) { return each.hardware.model == model; });
    if (twin == last) {
      fail(ErrorCode::unavailable, "OpenCL does not list ", model,
           ", and tilemul asks it what the device can do; install Intel's driver, such as Debian's "
           "intel-opencl-icd");
    }
    auto context = std::make_unique<SyclContext>(queue, twin->hardware);
    Hardware hardware = twin->hardware;
    hardware.driver = context->toolchain();
    hardware.interface = context->interface();
    entries_.push_back({nullptr, std::move(hardware), std::move(context)});
    return found;
  }

  // Whether it is the machine's own, and the settings leave it out.
  [[nodiscard]] bool hides(Device device, const Settings& settings) const {
    return device.index >= listed(settings) && device.index < own_devices_;
  }

 private:
  // The next free index, if no context matches.
  template <class Kind, class Predicate>
  [[nodiscard]] Device find(const Predicate& matches) const {
    const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
      const auto* context = dynamic_cast<const Kind*>(entry.context.get());
      return context != nullptr && matches(*context);
    });
    return Device::xpu(static_cast<int>(found - entries_.begin()));
  }

  std::mutex mutex_;
  std::deque<Entry> entries_;
  int own_devices_ = 0;
  int intel_gpus_ = 0;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

std::vector<Device> listed_devices(const Settings& settings) {
  static const bool may_have_intel_gpu = kernel_knows_an_intel_gpu();
  if (settings.opencl_devices != "all" && !may_have_intel_gpu) return {};
  std::vector<Device> devices;
  try {
    for (int index = 0; index < registry().listed(settings); ++index) devices.push_back(Device::xpu(index));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
  }
  return devices;
}

const Hardware& hardware_of(Device device) {
  const Hardware& hardware = registry().at(device).hardware;
  if (registry().hides(device, *current_settings(DeviceKind::xpu))) {
    fail(ErrorCode::unavailable, name(device), " is ", hardware.model,
         ", which is no Intel GPU; set xpu.opencl_devices to 'all' to use it anyway");
  }
  return hardware;
}

const Context& context_of(Device device) { return registry().context_of(device); }

Device attach(Stream queue) {
  if (queue.handle == nullptr) fail(ErrorCode::invalid_argument, "queue is null; pass a cl_command_queue");
  require_in_order(queue.handle, "queue");
  return registry().adopt(query<Handle>(opencl().get_queue_info, queue.handle, abi::queue_context),
                          query<Handle>(opencl().get_queue_info, queue.handle, abi::queue_device));
}

Device attach_sycl(Stream queue) {
  if (queue.handle == nullptr) fail(ErrorCode::invalid_argument, "queue is null; pass a sycl::queue");
  return registry().adopt_sycl(queue.handle);
}

}  // namespace tilemul::xpu
