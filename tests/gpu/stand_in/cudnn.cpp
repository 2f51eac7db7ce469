// The real cuDNN checks the descriptors and plans, for a written description of an H100. Handles and
// execution, which need a card, are ours.
#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <span>
#include <string_view>

#include "gpu/stand_in/convolution.hpp"
#include "gpu/stand_in/stand_in.hpp"

struct cudnnContext {
  int device;
  cudaStream_t stream;
};

namespace kernels::gpu::stand_in {
namespace {

using Raw = cudnnBackendDescriptor_t;
using Name = cudnnBackendAttributeName_t;

// Written from the card's data sheet, not read from a card.
constexpr std::string_view kH100 = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000, "multiProcessorCount": 132,
  "warpSize": 32, "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "maxCtasPerSM": 32,
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxGridSize": [2147483647, 65535, 65535],
  "maxBlockSize": [1024, 1024, 64], "totalGlobalMem": 85000000000, "l2CacheSize": 52428800,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "supportCoopLaunch": 1, "isTccDriver": 0,
  "pciDeviceId": 0, "cudaDeviceId": 0, "smCountOrigin": 0, "oversizedSharedMemoryPerBlock": 0,
  "memoryBusWidth": 5120})";

struct {
  decltype(&cudnnBackendCreateDescriptor) create;
  decltype(&cudnnBackendDestroyDescriptor) destroy;
  decltype(&cudnnBackendSetAttribute) set;
  decltype(&cudnnBackendGetAttribute) get;
  decltype(&cudnnBackendFinalize) finalize;
} real;

// What was set on a descriptor. Integers, enumerators and pointers are all kept as int64_t.
struct Record {
  cudnnBackendDescriptorType_t type;
  std::map<Name, std::vector<int64_t>> attributes;
};

std::mutex& mutex = *new std::mutex;
auto& records = *new std::map<Raw, Record>;

std::vector<int64_t> values(Raw descriptor, Name name) {
  const std::scoped_lock lock(mutex);
  return records.at(descriptor).attributes.at(name);
}

Raw child(Raw descriptor, Name name) { return reinterpret_cast<Raw>(values(descriptor, name).at(0)); }

void note(Raw descriptor, Name name, std::vector<int64_t> given) {
  const std::scoped_lock lock(mutex);
  records.at(descriptor).attributes[name] = std::move(given);
}

cudnnStatus_t name_the_card(Raw descriptor, Name name) {
  static Raw card = [] {
    Raw made = nullptr;
    real.create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made);
    real.set(made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, kH100.size(), kH100.data());
    real.finalize(made);
    return made;
  }();
  return real.set(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &card);
}

cudnnStatus_t create(cudnnBackendDescriptorType_t type, Raw* made) {
  if (const cudnnStatus_t status = real.create(type, made); status != CUDNN_STATUS_SUCCESS) return status;
  const std::scoped_lock lock(mutex);
  records[*made] = {type, {}};
  if (type != CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) return CUDNN_STATUS_SUCCESS;
  return name_the_card(*made, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
}

cudnnStatus_t destroy(Raw descriptor) {
  const std::scoped_lock lock(mutex);
  records.erase(descriptor);
  return real.destroy(descriptor);
}

cudnnStatus_t set(Raw descriptor, Name name, cudnnBackendAttributeType_t type, int64_t count,
                  const void* given) {
  const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                    type == CUDNN_TYPE_BACKEND_DESCRIPTOR || type == CUDNN_TYPE_HANDLE;
  const auto* longs = static_cast<const int64_t*>(given);
  const auto* ints = static_cast<const int32_t*>(given);
  if (type == CUDNN_TYPE_BOOLEAN) return real.set(descriptor, name, type, count, given);
  note(descriptor, name, wide ? std::vector(longs, longs + count) : std::vector<int64_t>(ints, ints + count));
  if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
    return name_the_card(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  return real.set(descriptor, name, type, count, given);
}

// An engine's configuration comes from the heuristics, and is for their graph.
cudnnStatus_t get(Raw descriptor, Name name, cudnnBackendAttributeType_t type, int64_t room, int64_t* count,
                  void* out) {
  for (int64_t i = 0; name == CUDNN_ATTR_ENGINEHEUR_RESULTS && i < room; ++i) {
    note(static_cast<Raw*>(out)[i], CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
         values(descriptor, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
  }
  return real.get(descriptor, name, type, room, count, out);
}

int64_t real_integer(Raw descriptor, Name name) {
  int64_t value = 0, count = 0;
  real.get(descriptor, name, CUDNN_TYPE_INT64, 1, &count, &value);
  return value;
}

int64_t engine_of(Raw configuration) {
  Raw engine = nullptr;
  int64_t count = 0;
  real.create(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine);
  real.get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine);
  const int64_t index = real_integer(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  real.destroy(engine);
  return index;
}

// Notes the attempt, and says whether it is to fail.
bool is_broken(int64_t engine) {
  const std::scoped_lock lock(mutex);
  Machine& state = machine();
  state.executed_engines.push_back(engine);
  if (std::ranges::count(state.broken_engines, engine) > 0) return true;
  if (state.failing_engines == 0) return false;
  --state.failing_engines;
  state.broken_engines.push_back(engine);
  return true;
}

// Which tensor an operation writes, and its attributes for x, w, y and the window.
std::pair<DescribedConvolution::Role, std::array<Name, 4>> roles_of(Raw operation) {
  const std::scoped_lock lock(mutex);
  switch (records.at(operation).type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
      return {DescribedConvolution::x,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC}};
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      return {DescribedConvolution::w,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC}};
    default:
      return {
          DescribedConvolution::y,
          {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC}};
  }
}

// Returns false if the run's pointer is not the device's, or lacks the alignment that was promised.
bool bind(Raw described, Raw pointers, DescribedTensor& tensor) {
  const std::vector<int64_t> ids = values(pointers, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto slot = std::ranges::find(ids, values(described, CUDNN_ATTR_TENSOR_UNIQUE_ID)[0]) - ids.begin();
  const int64_t address = values(pointers, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(slot);
  tensor = {static_cast<cudnnDataType_t>(values(described, CUDNN_ATTR_TENSOR_DATA_TYPE)[0]),
            values(described, CUDNN_ATTR_TENSOR_DIMENSIONS), values(described, CUDNN_ATTR_TENSOR_STRIDES),
            reinterpret_cast<void*>(address)};
  return address % values(described, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)[0] == 0 &&
         is_on_current_device(tensor.data, tensor.bytes());
}

cudnnStatus_t execute(cudnnHandle_t handle, Raw plan, Raw pointers) {
  Raw configuration = child(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  const std::vector<int64_t> operations =
      values(child(configuration, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH), CUDNN_ATTR_OPERATIONGRAPH_OPS);
  Raw operation = reinterpret_cast<Raw>(operations.at(0));
  const auto [result, names] = roles_of(operation);
  Raw window = child(operation, names[3]);
  DescribedConvolution convolution{.result = result,
                                   .paddings = values(window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                                   .strides = values(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                                   .dilations = values(window, CUDNN_ATTR_CONVOLUTION_DILATIONS)};
  void* const workspace = child(pointers, CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  const int64_t workspace_bytes = real_integer(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);

  bool sound =
      handle->device == current_device() &&
      static_cast<cudnnHandle_t>(child(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE))->device == handle->device &&
      values(window, CUDNN_ATTR_CONVOLUTION_CONV_MODE)[0] == CUDNN_CROSS_CORRELATION &&
      (workspace_bytes == 0 || is_on_current_device(workspace, workspace_bytes));
  std::array tensors{child(operation, names[0]), child(operation, names[1]), child(operation, names[2])};
  // Each further operation must take the result of the one before.
  for (const int64_t further : std::span(operations).subspan(1)) {
    Raw next = reinterpret_cast<Raw>(further);
    sound = child(next, CUDNN_ATTR_OPERATION_POINTWISE_XDESC) == tensors[2] && sound;
    tensors[2] = child(next, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    DescribedPointwise& addend = convolution.pointwise.emplace_back();
    const int64_t mode =
        values(child(next, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR), CUDNN_ATTR_POINTWISE_MODE)[0];
    if (mode == CUDNN_POINTWISE_RELU_FWD) continue;
    sound = mode == CUDNN_POINTWISE_ADD &&
            bind(child(next, CUDNN_ATTR_OPERATION_POINTWISE_BDESC), pointers, addend.emplace()) && sound;
  }
  for (size_t i = 0; i < 3; ++i) sound = bind(tensors[i], pointers, convolution.tensors[i]) && sound;
  // The plugin would survive an error by trying other engines, and hide its own fault.
  if (!sound) throw std::logic_error("cuDNN was given a wrong handle, pointer or workspace");
  if (is_broken(engine_of(configuration))) return CUDNN_STATUS_EXECUTION_FAILED;

  const cudaError_t status = enqueue(handle->stream, [=] {
    if (workspace_bytes > 0) std::memset(workspace, 0xFF, workspace_bytes);
    convolution.run();
  });
  return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED_CUDART;
}

cudnnStatus_t create_handle(cudnnHandle_t* handle) {
  *handle = new cudnnContext{current_device(), nullptr};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t set_stream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

size_t claimed_version() { return machine().cudnn_version; }

}  // namespace

void* cudnn_function(const char* name, void* found) {
  const auto is = [&](std::string_view wanted) { return name == wanted; };
  const auto wrap = [&]<class Function>(Function*& kept, Function* own) {
    kept = reinterpret_cast<Function*>(found);
    return own != nullptr ? reinterpret_cast<void*>(own) : found;
  };
  if (is("cudnnBackendCreateDescriptor")) return wrap(real.create, &create);
  if (is("cudnnBackendDestroyDescriptor")) return wrap(real.destroy, &destroy);
  if (is("cudnnBackendSetAttribute")) return wrap(real.set, &set);
  if (is("cudnnBackendGetAttribute")) return wrap(real.get, &get);
  if (is("cudnnBackendFinalize")) return wrap(real.finalize, decltype(real.finalize){});
  if (is("cudnnBackendExecute")) return reinterpret_cast<void*>(&execute);
  if (is("cudnnCreate")) return reinterpret_cast<void*>(&create_handle);
  if (is("cudnnSetStream")) return reinterpret_cast<void*>(&set_stream);
  if (is("cudnnGetVersion") && machine().cudnn_version != 0) return reinterpret_cast<void*>(&claimed_version);
  return found;
}

}  // namespace kernels::gpu::stand_in
