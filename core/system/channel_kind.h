// The ways that bulk data can travel, best first.
#pragma once

#include <array>
#include <cstdint>

namespace opchain {

enum class Channel : std::uint8_t { kShm, kTcp, kGrpc };

inline constexpr std::array kChannelNames = {"shm", "tcp", "grpc"};

constexpr const char* to_string(Channel channel) {
  return kChannelNames.at(static_cast<std::size_t>(channel));
}

}  // namespace opchain
