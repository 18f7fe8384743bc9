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

struct TileryAscendExpansion {
  explicit TileryAscendExpansion(ascend::Expansion whole)
      : tiling{std::move(whole.tiling)},
        problem{std::move(whole.problem)},
        findings{std::move(whole.findings)},
        advice(std::move(whole.advice)) {
    for (const std::string& line : advice) advice_texts.push_back(line.c_str());
  }

  TileryTiling tiling;
  TileryAscendProblem problem;
  TileryFindings findings;
  std::vector<std::string> advice;
  std::vector<const char*> advice_texts;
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

TileryAscendValueInfo describe_value(const Call& call, const ascend::Value& value, int64_t item) {
  TileryAscendValueInfo info{};
  info.kind = TILERY_ASCEND_INTEGER + static_cast<int64_t>(value.index());
  const auto point_at = [&](std::span<const int64_t> integers) {
    info.count = std::ssize(integers);
    info.integers = integers.data();
  };
  if (const auto* integer = std::get_if<int64_t>(&value)) point_at({integer, 1});
  if (const auto* number = std::get_if<double>(&value)) info.number = *number;
  if (const auto* text = std::get_if<std::string>(&value)) info.text = text->c_str();
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) point_at(*integers);
  if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
    info.count = std::ssize(*texts);
    if (!texts->empty()) info.text = call.item(*texts, item).c_str();
  }
  if (const auto* tensor = std::get_if<ascend::TensorDesc>(&value)) {
    point_at(tensor->shape);
    info.text = tensor->dtype.c_str();
    info.format = tensor->format.c_str();
  }
  return info;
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

int64_t tilery_ascend_num_keys(const TileryAscendProblem* problem) {
  return problem != nullptr ? std::ssize(problem->value) : -1;
}

TileryStatus tilery_ascend_describe_value(const TileryAscendProblem* problem, int64_t index,
                                          int64_t item, TileryAscendValueInfo* info) {
  return guarded("ascend", [&](const Call& call) {
    const auto& [key, value] = call.item(call.at("problem", problem).value, index);
    TileryAscendValueInfo own = describe_value(call, value, item);
    own.key = key.c_str();
    call.write(info, own);
  });
}

TileryStatus tilery_ascend_outputs(const char* op, const TileryAscendProblem* problem,
                                   TileryAscendProblem** outputs) {
  return create("ascend", outputs, [&](const Call& call) {
    ascend::Problem tensors;
    for (const ascend::TensorDesc& tensor :
         ascend::outputs(call.text("op", op), call.at("problem", problem).value)) {
      tensors.emplace(concat(tensors.size()), tensor);
    }
    return tensors;
  });
}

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
                      .num_bytes = std::ssize(own.to_bytes()),
                      .op = literal(own.op()),
                      .num_fields = std::ssize(own.fields())});
  });
}

TileryStatus tilery_ascend_describe_field(const TileryAscendRecord* record, int64_t index,
                                          TileryAscendFieldInfo* info) {
  return guarded("ascend", [&](const Call& call) {
    const ascend::Field field = call.item(call.at("record", record).value.fields(), index);
    call.write(info, {0, literal(field.part), literal(field.name), code_of(field.type), field.count,
                      field.offset});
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

TileryStatus tilery_ascend_expand(const char* op, const TileryAscendProblem* problem,
                                  const TileryTarget* target, const TileryAscendRecord* record,
                                  TileryAscendExpansion** expansion) {
  return create("ascend", expansion, [&](const Call& call) {
    return ascend::expand(call.text("op", op), call.at("problem", problem).value,
                          target_or_host(target), call.at("record", record).value);
  });
}

TileryStatus tilery_ascend_describe_expansion(const TileryAscendExpansion* expansion,
                                              TileryAscendExpansionInfo* info) {
  return guarded("ascend", [&](const Call& call) {
    const TileryAscendExpansion& own = call.at("expansion", expansion);
    call.write(info, {0, &own.tiling, &own.problem, &own.findings, std::ssize(own.advice),
                      own.advice_texts.data()});
  });
}

void tilery_ascend_free_expansion(TileryAscendExpansion* expansion) { delete expansion; }
