// Vendor problems and records as dicts. python/tilery/ascend.py gives the calls their signatures.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cmath>

#include "ascend/rule.hpp"
#include "bindings/python/operators.hpp"

namespace tilery::python {
namespace {

using namespace ascend;

constexpr Checks kAscendChecks("ascend");

TensorDesc read_tensor_desc(const Fields& fields) {
  fields.allow_only({"dtype", "shape", "format"});
  return {fields.text("dtype"), fields.integers("shape"),
          fields.has("format") ? fields.text("format") : ""};
}

Value read_value(const Fields& fields, const char* key) {
  const nb::handle value = fields.get(key);
  if (nb::isinstance<nb::dict>(value)) return read_tensor_desc(fields.nested(key));
  if (nb::isinstance<nb::str>(value)) return fields.text(key);
  if (nb::isinstance<nb::bool_>(value)) return int64_t{fields.flag(key)};
  if (PyNumber_Check(value.ptr()) != 0 && !nb::hasattr(value, "__len__")) {
    return PyIndex_Check(value.ptr()) != 0 ? Value(fields.integer(key))
                                           : Value(fields.number(key).value_or(0));
  }
  const bool listed = nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
  if (listed && nb::len(value) > 0 && nb::isinstance<nb::str>(value[0])) return fields.texts(key);
  return fields.integers(key);
}

Problem read_vendor_problem(const Fields& call) {
  const Fields fields = call.nested("problem");
  Problem problem;
  for (const std::string& key : fields.keys()) {
    if (fields.has(key.c_str())) problem.emplace(key, read_value(fields, key.c_str()));
  }
  return problem;
}

struct ToPython {
  nb::object operator()(const auto& scalar) const { return nb::cast(scalar); }
  nb::object operator()(const Integers& values) const { return to_python(values); }
  nb::object operator()(const std::vector<std::string>& texts) const {
    nb::list list;
    for (const std::string& text : texts) list.append(text);
    return list;
  }
  nb::object operator()(const TensorDesc& tensor) const {
    nb::dict dict;
    dict["dtype"] = tensor.dtype;
    dict["shape"] = to_python(tensor.shape);
    return dict;
  }
};

// A record's fields, or its parts, have names that no other operator's have.
std::string op_of_fields(const Fields& fields) {
  const std::vector<std::string> keys = fields.keys();
  for (const std::string& op : rule_names()) {
    for (const Field& field : find_rule(op).layout.fields()) {
      if (std::find(keys.begin(), keys.end(), field.part.empty() ? field.name : field.part) !=
          keys.end())
        return op;
    }
  }
  kAscendChecks.fail("the record's fields are those of no operator");
}

void read_field(const Fields& holder, const Field& field, Record& record) {
  const std::string name(field.name);
  // Most of the matmul's fields are 0, and may be left out.
  if (!field.part.empty() && !holder.has(name.c_str())) return;
  if (field.type == DType::float32) {
    holder.get(name.c_str());
    return record.set_float(name, static_cast<float>(holder.number(name.c_str()).value_or(0)));
  }
  const Integers values =
      field.count == 1 ? Integers{holder.integer(name.c_str())} : holder.integers(name.c_str());
  for (int64_t i = 0; i < std::ssize(values); ++i) record.set(name, values[i], i);
}

Record read_record(const Fields& call) {
  const Fields about = call.nested("record");
  const Fields fields = about.nested("fields");
  Record record(op_of_fields(fields));
  record.block_dim = about.integer("block_dim");
  record.tiling_key = about.integer("tiling_key");
  record.workspace_bytes = about.integer("workspace_bytes");

  std::map<std::string, std::vector<std::string>> names{{"", {}}};  // By part.
  for (const Field& field : record.fields())
    names[std::string(field.part)].emplace_back(field.name);
  for (const auto& [part, own] : names) {
    if (!part.empty()) names[""].push_back(part);
    if (!part.empty() && fields.has(part.c_str())) fields.nested(part.c_str()).allow_only(own);
  }
  fields.allow_only(names[""]);
  for (const Field& field : record.fields()) {
    const std::string part(field.part);
    if (part.empty() || fields.has(part.c_str())) {
      read_field(part.empty() ? fields : fields.nested(part.c_str()), field, record);
    }
  }
  return record;
}

nb::object describe_field(const Record& record, const Field& field) {
  if (field.type == DType::float32) return nb::float_(record.get_float(field.name));
  if (field.count == 1) return nb::int_(record.get(field.name));
  Integers values;
  for (int64_t i = 0; i < field.count; ++i) values.push_back(record.get(field.name, i));
  return to_python(values);
}

nb::dict describe_record(const Record& record) {
  nb::dict fields;
  for (const Field& field : record.fields()) {
    const nb::object holder =
        field.part.empty() ? nb::object(fields) : fields.attr("setdefault")(field.part, nb::dict());
    holder[to_python(field.name)] = describe_field(record, field);
  }
  nb::dict dict;
  dict["block_dim"] = record.block_dim;
  dict["tiling_key"] = record.tiling_key;
  dict["workspace_bytes"] = record.workspace_bytes;
  dict["fields"] = fields;
  return dict;
}

Expansion expand_arguments(nb::handle arguments) {
  const Fields call(kAscendChecks, arguments);
  const std::string op = call.text("op");
  const Problem problem = read_vendor_problem(call);
  const Target target = read_target(call);
  const Record record = read_record(call);
  return without_gil([&] { return expand(op, problem, target, record); });
}

nb::dict describe_walk(const Expansion& expansion) {
  nb::dict problem;
  for (const auto& [key, value] : expansion.problem)
    problem[to_python(key)] = std::visit(ToPython{}, value);
  return describe(expansion.tiling, problem);
}

}  // namespace

void bind_ascend(nb::module_& module) {
  nb::class_<Expansion>(module, "Expansion")
      .def(nb::new_(&expand_arguments))
      .def_prop_ro("findings",
                   [](const Expansion& expansion) { return describe(expansion.findings); })
      .def_prop_ro("advice",
                   [](const Expansion& expansion) { return ToPython{}(expansion.advice); })
      .def("to_dict", describe_walk);

  // The benchmark asks for many repeats, to time the C++ call without the conversions around it.
  module.def("ascend_tiling", [](nb::handle arguments, int64_t repeats) {
    const Fields call(kAscendChecks, arguments);
    const std::string op = call.text("op");
    const Problem problem = read_vendor_problem(call);
    const Target target = read_target(call);
    const bool repair = call.flag("repair");
    while (--repeats > 0) tiling(op, problem, target, repair);
    return describe_record(tiling(op, problem, target, repair));
  });
  module.def("ascend_outputs", [](nb::handle arguments) {
    const Fields call(kAscendChecks, arguments);
    nb::list list;
    for (const TensorDesc& tensor : outputs(call.text("op"), read_vendor_problem(call)))
      list.append(ToPython{}(tensor));
    return list;
  });
  module.def("ascend_encode", [](nb::handle arguments) {
    const Record record = read_record(Fields(kAscendChecks, arguments));
    return nb::bytes(record.to_bytes().data(), record.to_bytes().size());
  });
  module.def("ascend_decode", [](nb::handle arguments, const nb::bytes& data) {
    const std::span bytes(static_cast<const std::byte*>(data.data()), data.size());
    return describe_record(decode(Fields(kAscendChecks, arguments).text("op"), bytes));
  });
}

}  // namespace tilery::python
