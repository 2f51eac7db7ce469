#include "weights.hpp"

#include <cstring>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

Weights::Weights(const std::string& path) try : path_(path) {
  const auto file = std::make_shared<std::vector<char>>(std::filesystem::file_size(path));
  uint64_t length = 0;
  if (!std::ifstream(path).read(file->data(), std::ssize(*file)) || file->size() < sizeof length)
    throw std::runtime_error("it is unreadable or too short");
  std::memcpy(&length, file->data(), sizeof length);
  if (length > file->size() - sizeof length) throw std::runtime_error("it is not a safetensors file");
  const char* header = file->data() + sizeof length;
  const kernels::Tensor data(header + length, kernels::DType::float32,
                             {static_cast<int64_t>((file->size() - sizeof length - length) / sizeof(float))},
                             {}, kernels::kHost, 0, file);
  const nlohmann::json entries = nlohmann::json::parse(header, header + length);
  for (const auto& [name, entry] : entries.items()) {
    if (entry.value("dtype", "") != "F32") continue;
    // A view is refused if it reaches beyond the file.
    tensors_[name] = data.view(entry.at("shape").get<kernels::Shape>(), {},
                               entry.at("data_offsets").at(0).get<int64_t>() / int64_t{sizeof(float)});
  }
} catch (const std::exception& error) {
  throw std::runtime_error("cannot read " + path + ": " + error.what());
}

kernels::Tensor Weights::operator[](const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw std::runtime_error(path_ + " has no float32 tensor " + name);
  return found->second;
}
