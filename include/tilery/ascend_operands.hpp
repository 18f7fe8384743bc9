// Between the matmul's operands as tilery takes them and as Ascend's kernel does.
// Sub-byte elements fill a byte from its lowest bit. See docs/ascend.md.
#pragma once

#include <optional>

#include "tilery/tensor.hpp"

namespace tilery::ascend {

// codes: uint8 [N, K].  x2: uint8 of nz_shape(), strips of columns with K padded to 16.
TILERY_API Dims nz_shape(int64_t n, int64_t k, int64_t bits);
TILERY_API void pack_codes(const TensorView& codes, int64_t bits, const MutableTensorView& x2);
// Takes x2 as dense uint8 or int8 of any shape with that many bytes.
TILERY_API void unpack_codes(const TensorView& x2, int64_t bits, const MutableTensorView& codes);

// tables: int8 [Gn, Gk, 2^bits].  x2_table: int8 [Gn, Gk * table_bytes(bits)]. A table has 16
// slots, of 8 bits for 4-bit codes and of 4 bits for the others.
TILERY_API int64_t table_bytes(int64_t bits);
TILERY_API void pack_tables(const TensorView& tables, int64_t bits,
                            const MutableTensorView& x2_table);
TILERY_API void unpack_tables(const TensorView& x2_table, int64_t bits,
                              const MutableTensorView& tables);

// scale: float32 [N], which loses its low 13 bits.  offset: [N].  words: uint64 or int64 [N].
TILERY_API void pack_scales(const TensorView& scale, const std::optional<TensorView>& offset,
                            const MutableTensorView& words);
// offset: int32 [N]. Asking for it means an int8 result, for which each word needs its bit 46.
TILERY_API void unpack_scales(const TensorView& words, const MutableTensorView& scale,
                              const std::optional<MutableTensorView>& offset);

}  // namespace tilery::ascend
