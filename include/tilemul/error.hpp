// The one exception type that tilemul throws.
#pragma once

#include <stdexcept>
#include <string>

namespace tilemul {

enum class ErrorCode {
  invalid_argument,  // A shape, stride, device, value or setting is wrong.
  invalid_type,      // A dtype, or a pairing of dtypes, is wrong.
  unsupported,       // The request is valid, but no permitted kernel serves it on this device.
  unavailable,       // The driver, the compiler or the device is missing.
  out_of_memory,
  compile_failed,  // The message holds the compiler's log.
  device_failed,   // The driver reported an error.
};

// The message names the cause and the remedy. Arguments are checked before anything is written.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace tilemul
