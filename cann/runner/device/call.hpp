// One copy or vector call. It runs at once, and every byte that it touches is checked here.
#pragma once

#include <span>

#include "device/block.hpp"

namespace tilery::cann {

using Bytes = std::vector<uint8_t>;

// Stops the block if these bytes are not all in its UB.
void check_inside_ub(const char* call, const uint8_t* begin, int64_t size, bool is_write);

class Call {
 public:
  Call(const char* name, pipe_t unit);

  const char* name() const { return name_; }
  Site site() const { return site_; }

  // Notes an operand in UB that does not start on a block.
  void check_aligned(const Operand& operand, Kind kind = Kind::misaligned) const;

  // Offsets are in bytes from the operand's start. Main memory outside a tensor reads as poison.
  const uint8_t* read_ub(const Operand& operand, int64_t offset, int64_t size) const;
  void write_ub(const Operand& operand, int64_t offset, std::span<const uint8_t> values) const;
  void read_gm(const Operand& operand, int64_t offset, std::span<uint8_t> values) const;
  void write_gm(const Operand& operand, int64_t offset, std::span<const uint8_t> values) const;

 private:
  uint8_t* touch_ub(const Operand& operand, int64_t offset, int64_t size,
                    const uint8_t* values) const;

  const char* name_;
  pipe_t unit_;
  int64_t number_;
  Site site_;
};

}  // namespace tilery::cann
