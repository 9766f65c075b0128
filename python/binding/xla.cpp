// XLA's custom calls. While JAX traces, a verb runs on placeholders, and the work that it defers is filed
// under a name. The handler finds that work again and runs it on XLA's buffers, with no Python and no GIL.
#include <nanobind/stl/string.h>

#include <algorithm>
#include <cfenv>
#include <map>
#include <mutex>

#include "arguments.hpp"
#include "core/fork_safe_mutex.hpp"
#include "core/settings.hpp"
#include "core/text.hpp"
#include "module.hpp"
#include "runtime/scratch.hpp"
#include "work.hpp"
#include "xla_ffi.hpp"

namespace tilemul::python {
namespace {

// Its buffers are the arguments, the results, and last the workspace.
struct CustomCall {
  std::vector<Work> work;
  // As they were for the thread that traced it, since XLA has threads of its own.
  std::shared_ptr<const Settings> cpu_settings = current_settings(DeviceKind::cpu);
  std::shared_ptr<const Settings> cuda_settings = current_settings(DeviceKind::cuda);

  void run(Device device, std::span<void* const> addresses, Stream stream) const {
    const SettingsScope scope(device.kind == DeviceKind::cpu ? cpu_settings : cuda_settings);
    for (const Work& each : work) each(stream, {.device = device, .addresses = addresses});
  }
};

// An entry is never changed or removed, since any compiled program may name it.
class CustomCalls {
 public:
  static CustomCalls& instance() {
    static auto* const calls = new CustomCalls;
    return *calls;
  }

  void add(const std::string& name, const CustomCall& call) {
    const std::lock_guard lock(mutex_);
    by_name_.try_emplace(name, call);
  }

  const CustomCall& find(std::string_view name) {
    const std::lock_guard lock(mutex_);
    const auto found = by_name_.find(name);
    if (found != by_name_.end()) return found->second;
    fail(ErrorCode::invalid_argument,
         "this program calls tilemul, but was traced in another process; trace its function here too");
  }

 private:
  ForkSafeMutex mutex_;
  std::map<std::string, CustomCall, std::less<>> by_name_;
};

thread_local CustomCall* traced_call = nullptr;

nb::object trace(const std::string& name, const nb::callable& function) {
  CustomCall call;
  traced_call = &call;
  nb::object result = function();
  traced_call = nullptr;
  CustomCalls::instance().add(name, call);
  return result;
}

// A negative index is the CPU. It also checks the call, and compiles and loads its kernels.
std::size_t workspace_bytes(const std::string& name, int gpu_index) {
  runtime::LentWorkspace workspace{.is_dry_run = true};
  const runtime::WorkspaceScope scope(workspace);
  CustomCalls::instance().find(name).run(gpu_index < 0 ? Device::cpu() : Device::cuda(gpu_index), {}, {});
  return workspace.most_needed_bytes;
}

// XLA's threads flush subnormals to zero, and a call must give the bits that it gives on any other thread.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&outer_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
  ~DefaultArithmetic() { std::fesetenv(&outer_); }

 private:
  std::fenv_t outer_{};
};

void execute(const xla::CallFrame& frame, Device device, Stream stream) {
  const DefaultArithmetic arithmetic;
  const xla::Attributes& attributes = frame.attributes;
  if (attributes.count != 1 || attributes.kinds[0] != xla::Attributes::text_kind || frame.results.count == 0)
    fail(ErrorCode::invalid_argument, "this custom call was not made by tilemul");
  const auto& [text, size] = *static_cast<const xla::Text*>(attributes.values[0]);
  std::vector<void*> addresses;
  for (const xla::Buffers* buffers : {&frame.arguments, &frame.results}) {
    for (const xla::Buffer* buffer : std::span(buffers->items, static_cast<std::size_t>(buffers->count)))
      addresses.push_back(buffer->data);
  }
  const CustomCall& call = CustomCalls::instance().find({text, size});
  const xla::Buffer& last = *frame.results.items[frame.results.count - 1];
  runtime::LentWorkspace workspace{last.data, static_cast<std::size_t>(last.extents[0])};
  try {
    const runtime::WorkspaceScope scope(workspace);
    call.run(device, addresses, stream);
  } catch (const runtime::WorkspaceTooSmall&) {
    // The plan has changed since the program was compiled, as by tuning, so the back end provides.
    call.run(device, addresses, stream);
  }
}

xla::Status* to_status(const xla::CallFrame& frame, const char* message, xla::Code code) {
  xla::NewError error{{sizeof error}, message, code};
  return frame.api->create_error(&error);
}

xla::Code to_code(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
    case ErrorCode::invalid_type:
      return xla::Code::invalid_argument;
    case ErrorCode::unsupported:
      return xla::Code::unimplemented;
    case ErrorCode::out_of_memory:
      return xla::Code::resource_exhausted;
    default:
      return xla::Code::internal;
  }
}

template <DeviceKind kind, std::uint32_t traits = 0>
xla::Status* handle(xla::CallFrame* frame) noexcept {
  const xla::Api& api = *frame->api;
  if (xla::Extension* asked = frame->header.extension; asked && asked->type == xla::Extension::metadata) {
    // An older XLA accepts no version but its own.
    xla::Metadata& metadata = *reinterpret_cast<xla::MetadataExtension*>(asked)->metadata;
    metadata.version = {
        {sizeof(xla::Version)}, xla::major_version, std::min(api.version.minor, xla::newest_minor_version)};
    metadata.traits = traits;
    return nullptr;
  }
  xla::Query<void*> stream{{sizeof stream}, frame->context, nullptr};
  xla::Query<std::int32_t> ordinal{{sizeof ordinal}, frame->context, 0};
  if (kind == DeviceKind::cuda) {
    if (xla::Status* failure = api.get_stream(&stream)) return failure;
    if (xla::Status* failure = api.get_device_ordinal(&ordinal)) return failure;
  }
  try {
    execute(*frame, {kind, ordinal.answer}, stream.answer);
    return nullptr;
  } catch (const Error& error) {
    return to_status(*frame, error.what(), to_code(error.code()));
  } catch (const std::exception& error) {
    return to_status(*frame, error.what(), xla::Code::internal);
  }
}

nb::capsule to_capsule(xla::Status* (*handler)(xla::CallFrame*)) {
  return nb::capsule(reinterpret_cast<void*>(handler));
}

// The arrays are Placeholders of tilemul/jax/_custom_call.py.
class PlaceholderFramework final : public Framework {
 public:
  [[nodiscard]] Borrowed borrow(Argument array, Access /*access*/) const override {
    const auto axes = [&](const char* field) {
      const nb::tuple extents(array.value.attr(field));
      if (extents.size() > max_rank) {
        fail(ErrorCode::invalid_argument, array.name, " has ", extents.size(),
             " axes; reshape it to at most ", max_rank);
      }
      Axes found;
      for (const nb::handle extent : extents) found.push_back(nb::cast<std::int64_t>(extent));
      return found;
    };
    const DType dtype =
        to_dtype({concat("the dtype of ", array.name).c_str(), nb::getattr(array.value, "dtype")});
    return {{placeholder_address(nb::cast<std::size_t>(array.value.attr("index"))), dtype, axes("shape"),
             axes("strides"), placeholder_device},
            {}};
  }

  [[nodiscard]] nb::object empty(nb::handle like, Device /*device*/, const Axes& shape, const Axes& strides,
                                 DType dtype) const override {
    const int last = shape.size() - 1;
    return like.attr("new_result")(to_tuple(shape), to_str(name(dtype)), last > 0 && strides[last] > 1);
  }

  [[nodiscard]] nb::object zeros(nb::handle /*like*/, const Axes& /*shape*/, DType /*dtype*/) const override {
    fail(ErrorCode::unsupported, "XLA does not clear a custom call's results");
  }

  [[nodiscard]] Stream current_stream(Device /*gpu*/, nb::handle /*like*/,
                                      std::span<const nb::object> /*owners*/) const override {
    return {};
  }
  void finish(nb::handle /*result*/, Access /*access*/) const override {}
};

}  // namespace

void defer(Work work) { traced_call->work.push_back(std::move(work)); }

std::unique_ptr<Framework> make_placeholder_framework() { return std::make_unique<PlaceholderFramework>(); }

void define_xla(nb::module_& module) {
  nb::module_ calls = module.def_submodule("xla");
  calls.def("trace", trace);
  calls.def("workspace_bytes", workspace_bytes, nb::call_guard<nb::gil_scoped_release>());
  calls.attr("cpu_handler") = to_capsule(handle<DeviceKind::cpu>);
  calls.attr("cuda_handler") = to_capsule(handle<DeviceKind::cuda, xla::Metadata::may_be_captured>);
  calls.attr("uncaptured_cuda_handler") = to_capsule(handle<DeviceKind::cuda>);
}

}  // namespace tilemul::python
