// Compiled kernels on disk: one file for each key. Many processes may share a folder, and none takes a lock.
//
// A file is one line, "tilemul-kernel <format version> <key> <SHA-256 of the binary>", and then the binary.
// It holds code that we run, so a folder or file that another user owns, or may write to, is left alone.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tilemul::jit {

// Nothing, if the entry is missing, damaged, of another format or not to be trusted.
[[nodiscard]] std::optional<std::string> load_entry(const std::string& folder, const std::string& key);

// Makes the folder if need be. The entry appears whole or not at all, and failure is silent.
void store_entry(const std::string& folder, const std::string& key, std::string_view binary);

}  // namespace tilemul::jit
