// The Shape is too large for a kernel's arguments, so it lies in a small buffer that the plan owns.
#include "xpu/launcher.hpp"

#include <array>
#include <bit>

#include "xpu/shape.hpp"

namespace tilemul::xpu {

Launcher::Launcher(const Context& context, const device::Shape& shape, std::vector<Argument> arguments)
    : context_(context),
      shape_(shape),
      arguments_(std::move(arguments)),
      shape_buffer_(context.upload(shape)) {}

void Launcher::run(const Launch& launch, const char* kernel_name, const Frame& frame) const {
  const bool has_doubles = sums_of(shape_) == Sums::float64;
  device::Call call{};
  std::array<const void*, device::array_limit> arrays{};
  for (int array = 0; array < std::ssize(arguments_); ++array) {
    const auto& [place, neutral] = arguments_[array];
    if (has(shape_, array)) {
      arrays[array] = value_at(frame, place).address;
      continue;
    }
    const double number = std::holds_alternative<int>(place) ? value_at(frame, place).number : neutral;
    call.offsets_or_numbers[array] =
        has_doubles ? std::bit_cast<long>(number) : std::bit_cast<int>(static_cast<float>(number));
  }
  context_.launch(launch, kernel_name, {shape_buffer_, call, {arrays.data(), arguments_.size()}},
                  frame.stream);
}

}  // namespace tilemul::xpu
