// The tuning table: a kernel for each key, in memory and in a text file that many processes may add to.
//
//   tilemul-tuning 1
//   <device> | <problem> | <kernel, or "default"> | <its time> us | <the untuned time> us
//
// Lines are only ever appended, each in one write, and the last for a key wins. The first line may recur. So
// joining files merges them, nothing is locked, and a writer that dies damages only its own line.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/backend.hpp"

namespace tilemul::runtime {

// In place of a kernel: nothing beat the cost model's choice, which may differ for other M of the bucket.
inline constexpr std::string_view default_kernel = "default";

// The greatest M that shares its entry with this one.
[[nodiscard]] std::int64_t tuning_bucket(std::int64_t m);

// A line's first two fields. It holds no path, user or host, and no stride, since those grow with M.
[[nodiscard]] std::string tuning_key(Backend& backend, const Request& request);

// Whether a look-up could find anything. It spares most plans the cost of a key.
[[nodiscard]] bool may_have_entries(const std::string& path);

// The file is read again whenever it has changed. One that is no tuning table of this version is an error,
// and so is a missing one if it `must_exist`. A damaged line is skipped with a warning. An empty path has no
// file.
[[nodiscard]] std::optional<std::string> look_up(const std::string& path, const std::string& key,
                                                 bool must_exist);

// If the file cannot be written, the entry is still kept in memory, and then that is an error.
void record(const std::string& path, const std::string& key, std::string_view kernel, double seconds,
            double untuned_seconds);

// For tests.
void forget_tuning_tables();

}  // namespace tilemul::runtime
