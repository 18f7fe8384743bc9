#include "host/call.hpp"

#include <deque>

#include "report.hpp"
#include "tilery_cann/host/contexts.hpp"

namespace tilery::cann {
namespace {

struct Tensors {
  std::vector<gert::Tensor> present;
  std::vector<gert::AnchorInstanceInfo> declared;
};

struct Attribute {
  std::string name;
  std::string kind;
  const void* value;
};

std::string op_name;
Tensors inputs;
Tensors outputs;
std::vector<Attribute> attributes;
void* parsed_info = nullptr;
fe::PlatFormInfos platform;

// Zeros follow the copy, since authors read values as wider types than they have.
const void* keep(const void* bytes, size_t size) {
  static std::deque<std::vector<uint64_t>> kept;
  void* copy = kept.emplace_back(size / sizeof(uint64_t) + 4).data();
  return size > 0 ? std::memcpy(copy, bytes, size) : copy;
}

template <class T>
const void* keep_list(const std::vector<T>& values) {
  const gert::ContinuousVector list{values.size(), keep(values.data(), values.size() * sizeof(T))};
  return keep(&list, sizeof list);
}

// A line holds: name, kind, values. In a list of lists, each begins with its length.
const void* keep_attribute(const Line& line) {
  const std::string& kind = line.words.at(1);
  if (kind == "string") return keep(line.words.at(2).data(), line.words[2].size());
  if (kind == "float" || kind == "list_float") {
    std::vector<float> values;
    for (size_t i = 2; i < line.words.size(); ++i) {
      values.push_back(std::strtof(line.words[i].c_str(), nullptr));
    }
    return kind == "float" ? keep(values.data(), sizeof(float)) : keep_list(values);
  }
  const std::vector<int64_t> values = line.numbers_from(2);
  if (kind == "list_int") return keep_list(values);
  if (kind == "list_bool") return keep_list(std::vector<uint8_t>(values.begin(), values.end()));
  if (kind != "list_list_int") return keep(values.data(), sizeof(int64_t));
  std::vector<gert::ContinuousVector> rows;
  for (size_t i = 0; i < values.size(); i += values[i] + 1) {
    const auto length = static_cast<size_t>(values[i]);
    rows.push_back({length, keep(&values[i] + 1, length * sizeof(int64_t))});
  }
  return keep_list(rows);
}

// A line holds: dtype, format, the file of its values if they are needed, dimensions.
Tensors load_tensors(const std::vector<Line>& lines, const std::vector<int64_t>& counts) {
  Tensors tensors;
  size_t start = 0;
  for (const size_t count : counts) {
    tensors.declared.push_back({start, count});
    start += count;
  }
  for (const Line& line : lines) {
    gert::Tensor& tensor = tensors.present.emplace_back();
    tensor.dtype_ = static_cast<ge::DataType>(line.number(0));
    tensor.format_.format_ = static_cast<ge::Format>(line.number(1));
    if (!line.words[2].empty()) {
      const std::string values = read_file(line.words[2]);
      tensor.data_ = keep(values.data(), values.size());
    }
    for (const int64_t length : line.numbers_from(3))
      tensor.shape_.MutableShape().AppendDim(length);
    tensor.shape_.MutableStorageShape() = tensor.shape_.GetShape();
  }
  return tensors;
}

template <class T>
T* at(std::vector<T>& all, size_t i) {
  return i < all.size() ? &all[i] : nullptr;
}

}  // namespace

void load_call(const Job& job) {
  op_name = job.text("op");
  inputs = load_tensors(job.all("input"), job.all("input_counts").at(0).numbers_from(0));
  outputs = load_tensors(job.all("output"), job.all("output_counts").at(0).numbers_from(0));
  for (const Line& line : job.all("attr")) {
    attributes.push_back({line.words.at(0), line.words.at(1), keep_attribute(line)});
  }
}

void set_compile_info(void* info) { parsed_info = info; }

void* compile_info() { return parsed_info; }

gert::Tensor* input_at(size_t position) { return at(inputs.present, position); }

gert::Tensor* output_at(size_t position) { return at(outputs.present, position); }

gert::Tensor* input_of(size_t declaration, size_t member) {
  const gert::AnchorInstanceInfo* list = at(inputs.declared, declaration);
  return list != nullptr && member < list->count_ ? input_at(list->start_ + member) : nullptr;
}

const gert::StorageShape* storage_shape_of(const gert::Tensor* tensor) {
  return tensor != nullptr ? &tensor->shape_ : nullptr;
}

gert::Shape* shape_of(gert::Tensor* tensor) {
  return tensor != nullptr ? &tensor->shape_.MutableShape() : nullptr;
}

ge::DataType dtype_of(const gert::Tensor* tensor) {
  return tensor != nullptr ? tensor->dtype_ : ge::DT_UNDEFINED;
}

}  // namespace tilery::cann

namespace gert {

using namespace tilery::cann;

size_t RuntimeAttrs::GetAttrNum() const { return attributes.size(); }

const void* RuntimeAttrs::address_of(size_t i) {
  return i < attributes.size() ? attributes[i].value : nullptr;
}

void RuntimeAttrs::note_read(size_t i, size_t bytes, bool as_float) {
  if (i >= attributes.size()) return;
  const Attribute& attribute = attributes[i];
  const int64_t bits = *static_cast<const int64_t*>(attribute.value);
  const bool is_cut = bytes < 8 && bits >> (8 * bytes) != 0 && bits >> (8 * bytes - 1) != -1;
  const bool changes = attribute.kind == "int"
                           ? as_float || is_cut
                           : attribute.kind == "float" && (!as_float || bytes != 4);
  if (changes && bits != 0) {
    note(Kind::advice, here(), "the ", attribute.kind, " attribute ", attribute.name,
         " is read as a ", 8 * bytes, as_float ? "-bit float" : "-bit integer",
         ", which changes its value");
  }
}

const char* ComputeNodeInfo::GetNodeName() const { return op_name.c_str(); }

size_t ComputeNodeInfo::GetInputsNum() const { return inputs.present.size(); }

size_t ComputeNodeInfo::GetOutputsNum() const { return outputs.present.size(); }

size_t ComputeNodeInfo::GetIrInputsNum() const { return inputs.declared.size(); }

const AnchorInstanceInfo* ComputeNodeInfo::GetInputInstanceInfo(size_t ir) const {
  return at(inputs.declared, ir);
}

const AnchorInstanceInfo* ComputeNodeInfo::GetOutputInstanceInfo(size_t ir) const {
  return at(outputs.declared, ir);
}

fe::PlatFormInfos* TilingParseContext::GetPlatformInfo() const { return &platform; }

fe::PlatFormInfos* TilingContext::GetPlatformInfo() const { return &platform; }

ge::graphStatus TilingContext::SetBlockDim(uint32_t blocks) {
  block_dim_line_ = line_of(here()) + ": ";
  return keep(block_dim_, blocks);
}

ge::graphStatus TilingContext::SetTilingKey(uint64_t key) {
  key_line_ = line_of(here()) + ": ";
  return keep(key_, key);
}

size_t* TilingContext::GetWorkspaceSizes(size_t count) {
  if (count > std::size(workspaces_)) return nullptr;
  workspace_count_ = count;
  return workspaces_;
}

ge::graphStatus InferDataTypeContext::SetOutputDataType(size_t i, ge::DataType dtype) {
  if (output_at(i) == nullptr) return ge::GRAPH_FAILED;
  output_at(i)->dtype_ = dtype;
  return ge::GRAPH_SUCCESS;
}

}  // namespace gert
