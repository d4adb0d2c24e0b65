// Files built byte by byte, and short ways to read and write them.
#pragma once

#include <catch2/catch.hpp>

#include <cstring>
#include <set>
#include <string>
#include <vector>

#include "core/files/tensor_files.h"
#include "tests/support/scratch.h"

namespace opchain::testing {

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  std::string bytes(values.size() * sizeof(T), '\0');
  if (!values.empty()) std::memcpy(bytes.data(), values.data(), bytes.size());
  return bytes;
}

inline std::string npy_file(std::string_view dict, std::string_view data, char major = 1) {
  const std::string length = bytes_of<std::size_t>({dict.size() + 1}).substr(0, major == 1 ? 2 : 4);
  return fmt::format("\x93NUMPY{}{}{}{}\n{}", major, '\0', length, dict, data);
}

inline std::string npy_dict(std::string_view descr, std::string_view shape, bool fortran = false) {
  return fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}", descr,
                     fortran ? "True" : "False", shape);
}

inline std::string safetensors_file(std::string_view json, std::string_view data) {
  return fmt::format("{}{}{}", bytes_of<std::uint64_t>({json.size()}), json, data);
}

inline Result<std::unique_ptr<TensorReader>> open_bytes(std::string_view contents) {
  const Scratch scratch;
  return Folder::anywhere()->open(scratch.write("sample", contents));
}

inline std::string read_bytes(const TensorReader& reader, std::size_t tensor = 0,
                              const Index& index = {}) {
  std::string bytes(reader.spec(tensor, index).value_or_throw().bytes(), '?');
  reader.read(tensor, index, reinterpret_cast<std::byte*>(bytes.data()), false).throw_if_failed();
  return bytes;
}

inline Status append(TensorWriter& writer, std::string_view bytes) {
  return writer.append(std::as_bytes(std::span(bytes)));
}

inline Status save(const Folder& folder, const std::string& path,
                   const std::vector<TensorInfo>& tensors, std::string_view bytes) {
  Result<std::unique_ptr<TensorWriter>> writer = folder.create(path, tensors);
  if (!writer.ok()) return writer.status();
  OPCHAIN_RETURN_IF_FAILED(append(**writer, bytes));
  return (*writer)->commit();
}

// Saves the characters of `text` as a uint8 vector.
inline Status save_text(const Folder& folder, const std::string& path, std::string_view text) {
  return save(folder, path, {{"", DType::kUInt8, {std::ssize(text)}}}, text);
}

inline std::string load_text(const Folder& folder, const std::string& path) {
  return read_bytes(*folder.open(path).value_or_throw());
}

using Names = std::set<std::string>;
inline Names entries(const std::filesystem::path& folder) {
  Names names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

inline void check_failure(const Status& status, ErrorCode code, const std::string& text = "") {
  INFO("expected a failure with: " << text);
  REQUIRE_FALSE(status.ok());
  CHECK(to_string(status.code()) == to_string(code));
  CHECK_THAT(status.message(), Catch::Contains(text));
}

// Every refusal names the file.
inline void check_malformed(std::string_view contents, const std::string& reason) {
  const Status status = open_bytes(contents).status();
  check_failure(status, ErrorCode::kBadFile, reason);
  CHECK_THAT(status.message(), Catch::Contains("/sample\""));
}

}  // namespace opchain::testing
