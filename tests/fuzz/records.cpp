// Ascend records: a repaired one is sound, and any bytes at all can be decoded and checked.
#include "fuzzer.hpp"

namespace tilery::fuzz {
namespace {

using ascend::Problem;
using ascend::TensorDesc;
using Integers = std::vector<int64_t>;

Integers sizes(Choices& choose, int64_t count, int bits) {
  Integers list(choose.rarely() ? choose.between(0, 5) : count);
  for (int64_t& size : list) size = choose.size(bits);
  return list;
}

Problem attention_problem(Choices& choose) {
  const int64_t kv_heads = choose.size(6);
  Problem problem{{"q_heads", saturating_product(kv_heads, choose.between(1, 4))},
                  {"kv_heads", kv_heads},
                  {"head_dim", choose.size(7)},
                  {"mask_type", choose.usually(0, 2)},
                  {"block_size", choose.usually(choose.pick({0, 16, 128}))},
                  {"scale", choose.number()}};
  const int64_t batch = choose.between(0, 4);
  if (choose.flip()) problem["batch"] = choose.usually(batch);
  for (const auto& [lens, padded] : {std::pair{"q_lens", "q_seqlen"}, {"kv_lens", "kv_seqlen"}}) {
    const bool listed = choose.flip();
    if (listed) problem[lens] = sizes(choose, batch, 30);
    if (!listed || choose.flip()) problem[padded] = choose.size(31);
  }
  return problem;
}

Problem matmul_problem(Choices& choose) {
  const int64_t m = choose.size(13);
  const int64_t n = saturating_product(choose.size(9), 8);
  const int64_t k = choose.size(31);
  const int64_t group_n = 32 * choose.between(1, 12);
  const int64_t group_k = 32 * choose.between(1, 12);
  const std::string codes = choose.pick({"int4", "int2", "uint1"});
  const Integers tables{ceil_div(n, group_n), 16 * ceil_div(k, group_k)};
  Problem problem{{"x1", TensorDesc{"int8", {m, k}}},
                  {"x2", TensorDesc{codes, {k, n}}},
                  {"x2_table", TensorDesc{codes == "int4" ? "int8" : "int4", tables}},
                  {"x2_scale", TensorDesc{"uint64", {n}}},
                  {"group_size", choose.usually(group_n << 16 | group_k)}};
  if (choose.flip()) problem["bias"] = TensorDesc{"int32", {n}};
  if (choose.rarely())
    problem[choose.pick({"x1", "x2", "y", "x2_offset"})] =
        TensorDesc{"float32", sizes(choose, 1, 9)};
  return problem;
}

Problem repeat_problem(Choices& choose) {
  Problem problem{{"feeds_shape", sizes(choose, 2, 32)},
                  {"feeds_dtype", choose.pick({"float16", "float32", "bfloat16", "int8"})},
                  {"repeat_times_dtype", choose.pick({"int32", "int64"})},
                  {"output_feeds_size", choose.size(56)}};
  if (choose.flip()) return problem;
  const int64_t rows = choose.between(1, 4);
  problem["feeds_shape"] = Integers{rows, choose.size(56)};
  problem["repeats"] = sizes(choose, rows, 20);
  return problem;
}

std::pair<std::string, Problem> any_problem(Choices& choose) {
  switch (choose.between(0, 4)) {
    case 0: return {"attention", attention_problem(choose)};
    case 1: return {"lut_matmul", matmul_problem(choose)};
    case 2: return {"feeds_repeat", repeat_problem(choose)};
    case 3:
      return {"sparse_conv3d",
              {{"indices_shape", Integers{choose.size(31), choose.usually(4)}},
               {"kernel_size", sizes(choose, 3, 5)},
               {"out_spatial_shape", sizes(choose, 4, 9)},
               {"stride", sizes(choose, 3, 2)}}};
    default:
      return {"dispatch_layout",
              {{"topk_idx_shape", Integers{choose.size(31), choose.usually(1, 16)}},
               {"num_ranks", choose.usually(choose.pick({1, 2, 8}))},
               {"num_experts", choose.usually(8 * choose.between(1, 48))}}};
  }
}

ascend::Record damaged(Choices& choose, const ascend::Record& record) {
  std::vector bytes(record.to_bytes().begin(), record.to_bytes().end());
  for (int64_t left = choose.between(1, 4); left > 0; --left) {
    const ascend::Field& field =
        record.fields()[choose.between(0, std::ssize(record.fields()) - 1)];
    const int64_t width = size_of(field.type);
    const int64_t value = choose.flip() ? choose.hostile() : choose.byte();
    std::copy_n(reinterpret_cast<const std::byte*>(&value), width,
                &bytes[field.offset + width * choose.between(0, field.count - 1)]);
  }
  if (choose.rarely()) bytes.resize(choose.between(0, 1000));
  if (choose.rarely()) std::ranges::generate(bytes, [&] { return std::byte{choose.byte()}; });
  ascend::Record decoded = ascend::decode(record.op(), bytes);
  demand(std::ranges::equal(decoded.to_bytes(), bytes), "decoding changed the bytes");
  decoded.block_dim = choose.usually(record.block_dim);
  decoded.tiling_key = choose.usually(record.tiling_key);
  decoded.workspace_bytes = choose.usually(record.workspace_bytes);
  return decoded;
}

}  // namespace

void try_case(Choices& choose) {
  const auto [op, problem] = any_problem(choose);
  const Target target = choose.target({"Ascend950PR_9579", "MC62CM12AA", "Ascend910B1"});
  const bool repair = choose.flip();
  const ascend::Record record = ascend::tiling(op, problem, target, repair);
  if (repair && choose.flip()) return demand_sound(ascend::check(op, problem, target, record));
  ascend::outputs(op, problem);
  ascend::check(op, problem, target, damaged(choose, record));
}

}  // namespace tilery::fuzz
