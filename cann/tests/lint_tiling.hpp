// For clang-tidy: the struct that `tilery emulate` would generate for GET_TILING_DATA. It has the
// fields of both kernels that use that macro.
#pragma once

#include <cstdint>

struct LintTilingData : ScaleTilingData {
  struct {
    uint8_t tiles;
    int64_t per_tile;
  } cut;
  int8_t fault[32];
};

#define TILERY_TILING_STRUCT LintTilingData
