#include "tilery/ascend.hpp"

#include "bindings/c/call.hpp"

using namespace tilery;
using namespace tilery::c;

struct TileryAscendProblem {
  ascend::Problem value;
};

struct TileryAscendRecord {
  ascend::Record value;
};

namespace {

TileryStatus put(TileryAscendProblem* problem, const char* key,
                 FunctionRef<ascend::Value(const Call&)> make) {
  return guarded("ascend", [&](const Call& call) {
    const std::string name(call.text("key", key));
    call.at("problem", problem).value.insert_or_assign(name, make(call));
  });
}

std::vector<int64_t> copy_of(std::span<const int64_t> values) {
  return {values.begin(), values.end()};
}

}  // namespace

TileryStatus tilery_ascend_new_problem(TileryAscendProblem** problem) {
  return create("ascend", problem, [](const Call&) { return ascend::Problem{}; });
}

TileryStatus tilery_ascend_put_integer(TileryAscendProblem* problem, const char* key,
                                       int64_t value) {
  return put(problem, key, [&](const Call&) { return value; });
}

TileryStatus tilery_ascend_put_number(TileryAscendProblem* problem, const char* key, double value) {
  return put(problem, key, [&](const Call&) { return value; });
}

TileryStatus tilery_ascend_put_string(TileryAscendProblem* problem, const char* key,
                                      const char* value) {
  return put(problem, key, [&](const Call& call) { return std::string(call.text(key, value)); });
}

TileryStatus tilery_ascend_put_integers(TileryAscendProblem* problem, const char* key,
                                        const int64_t* values, int64_t count) {
  return put(problem, key,
             [&](const Call& call) { return copy_of(call.list(key, values, count)); });
}

TileryStatus tilery_ascend_put_strings(TileryAscendProblem* problem, const char* key,
                                       const char* const* values, int64_t count) {
  return put(problem, key, [&](const Call& call) {
    std::vector<std::string> texts;
    for (const char* text : call.list(key, values, count)) {
      texts.emplace_back(call.text("one of the strings", text));
    }
    return texts;
  });
}

TileryStatus tilery_ascend_put_tensor(TileryAscendProblem* problem, const char* key,
                                      const char* dtype, const int64_t* shape, int64_t rank,
                                      const char* format) {
  return put(problem, key, [&](const Call& call) {
    return ascend::TensorDesc{std::string(call.text("dtype", dtype)),
                              copy_of(call.list("shape", shape, rank)),
                              format != nullptr ? format : ""};
  });
}

void tilery_ascend_free_problem(TileryAscendProblem* problem) { delete problem; }

TileryStatus tilery_ascend_tiling(const char* op, const TileryAscendProblem* problem,
                                  const TileryTarget* target, int64_t repair,
                                  TileryAscendRecord** record) {
  return create("ascend", record, [&](const Call& call) {
    return ascend::tiling(call.text("op", op), call.at("problem", problem).value,
                          target_or_host(target), repair != 0);
  });
}

TileryStatus tilery_ascend_describe_record(const TileryAscendRecord* record,
                                           TileryAscendRecordInfo* info) {
  return guarded("ascend", [&](const Call& call) {
    const ascend::Record& own = call.at("record", record).value;
    call.write(info, {.struct_size = 0,
                      .block_dim = own.block_dim,
                      .tiling_key = own.tiling_key,
                      .workspace_bytes = own.workspace_bytes,
                      .bytes = own.to_bytes().data(),
                      .num_bytes = std::ssize(own.to_bytes())});
  });
}

TileryStatus tilery_ascend_decode(const char* op, const TileryAscendRecordInfo* info,
                                  TileryAscendRecord** record) {
  return create("ascend", record, [&](const Call& call) {
    const TileryAscendRecordInfo given = call.read("info", info);
    const auto bytes =
        call.list("bytes", static_cast<const std::byte*>(given.bytes), given.num_bytes);
    ascend::Record decoded = ascend::decode(call.text("op", op), bytes);
    decoded.block_dim = given.block_dim;
    decoded.tiling_key = given.tiling_key;
    decoded.workspace_bytes = given.workspace_bytes;
    return decoded;
  });
}

TileryStatus tilery_ascend_get_field(const TileryAscendRecord* record, const char* name,
                                     int64_t index, int64_t* value) {
  return guarded("ascend", [&](const Call& call) {
    call.at("value", value) = call.at("record", record).value.get(call.text("name", name), index);
  });
}

TileryStatus tilery_ascend_set_field(TileryAscendRecord* record, const char* name, int64_t index,
                                     int64_t value) {
  return guarded("ascend", [&](const Call& call) {
    call.at("record", record).value.set(call.text("name", name), value, index);
  });
}

TileryStatus tilery_ascend_get_float(const TileryAscendRecord* record, const char* name,
                                     float* value) {
  return guarded("ascend", [&](const Call& call) {
    call.at("value", value) = call.at("record", record).value.get_float(call.text("name", name));
  });
}

TileryStatus tilery_ascend_set_float(TileryAscendRecord* record, const char* name, float value) {
  return guarded("ascend", [&](const Call& call) {
    call.at("record", record).value.set_float(call.text("name", name), value);
  });
}

TileryStatus tilery_ascend_check(const char* op, const TileryAscendProblem* problem,
                                 const TileryTarget* target, const TileryAscendRecord* record,
                                 TileryFindings** findings) {
  return create("ascend", findings, [&](const Call& call) {
    return ascend::check(call.text("op", op), call.at("problem", problem).value,
                         target_or_host(target), call.at("record", record).value);
  });
}

void tilery_ascend_free_record(TileryAscendRecord* record) { delete record; }
