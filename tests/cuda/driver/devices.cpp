// Devices and their primary contexts.

#include <sstream>
#include <unistd.h>

#include "driver.h"

static thread_local std::vector<Context *> context_stack;

void require_usable(const Context &context) {
    require(context.retains > 0, CONTEXT_IS_DESTROYED);
    require(context.error == SUCCESS, context.error);
}

Context &current() {
    require(!context_stack.empty(), INVALID_CONTEXT);
    require_usable(*context_stack.back());
    return *context_stack.back();
}

static Context &device(int ordinal) {
    require(size_t(ordinal) < driver.contexts.size(), INVALID_DEVICE);
    return driver.contexts[ordinal];
}

static Context *known(Context *handle) {
    for (Context &context : driver.contexts)
        if (&context == handle) return handle;
    throw INVALID_CONTEXT;
}

// CUDA_VISIBLE_DEVICES counts up to its first invalid entry. A UUID's first byte is the number.
static void find_devices() {
    const int count = setting("CUDA_DOUBLE_DEVICES", 2);
    const auto add = [](int number) {
        driver.contexts.push_back({int(driver.contexts.size()), number});
    };
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (int number = 0; !visible && number < count; number++) add(number);
    std::istringstream list(visible ? visible : "");
    for (std::string entry; getline(list, entry, ',');) {
        unsigned number;
        const bool valid = sscanf(entry.c_str(), "%u", &number) == 1 ||
                           sscanf(entry.c_str(), "GPU-%2x", &number) == 1;
        if (!valid || number >= unsigned(count)) return;
        add(number);
    }
}

API cuInit(unsigned flags) {
    if (flags) return INVALID_VALUE;
    if (const int process = __atomic_load_n(&driver.process, __ATOMIC_ACQUIRE))
        return process == getpid() ? SUCCESS : NOT_INITIALIZED;
    std::lock_guard lock(driver.mutex);
    if (driver.process) return SUCCESS;
    find_devices();
    if (driver.contexts.empty()) return NO_DEVICE;
    const char *ipc = getenv("CUDA_DOUBLE_IPC");
    driver.settings = {
        uint64_t(setting("CUDA_DOUBLE_MEMORY", 4L << 30)), ipc ? ipc : "1",
        setting("CUDA_DOUBLE_PEER_ACCESS", 1) != 0,        setting("CUDA_DOUBLE_DMA_BUF", 0) != 0,
        setting("CUDA_DOUBLE_ONE_QUEUE", 0) != 0,
    };
    if (!std::set<std::string>{"0", "1", "closed", "wrong"}.count(driver.settings.ipc))
        misuse("CUDA_DOUBLE_IPC must be 0, 1, closed or wrong, not '%s'", ipc);
    driver.random.seed(setting("CUDA_DOUBLE_SEED", 1));
    start_device_thread();
    __atomic_store_n(&driver.process, getpid(), __ATOMIC_RELEASE);
    return SUCCESS;
}

API cuDeviceGetCount(int *count) {
    return enter([&] { *count = driver.contexts.size(); });
}

API cuDeviceGet(int *handle, int ordinal) {
    return enter([&] { *handle = device(ordinal).ordinal; });
}

API cuDeviceGetName(char *name, int bytes, int ordinal) {
    return enter([&] { snprintf(name, bytes, "CUDA double %d", device(ordinal).physical); });
}

API cuDeviceGetPCIBusId(char *id, int bytes, int ordinal) {
    return enter([&] { snprintf(id, bytes, "0000:%02X:00.0", 0xA0 + device(ordinal).physical); });
}

API cuDeviceGetUuid_v2(char *uuid, int ordinal) {
    return enter([&] { memcpy(uuid, "?ringfold double", 16), *uuid = device(ordinal).physical; });
}

API cuDeviceGetUuid(char *uuid, int ordinal) { return cuDeviceGetUuid_v2(uuid, ordinal); }

API cuDeviceTotalMem_v2(size_t *bytes, int ordinal) {
    return enter([&] { device(ordinal), *bytes = driver.settings.memory; });
}

static int attribute(int number, const Context &context) {
    switch (number) {
    case 16: return 16;                       // MULTIPROCESSOR_COUNT
    case 19: return 1;                        // CAN_MAP_HOST_MEMORY
    case 20: return 0;                        // COMPUTE_MODE
    case 33: return 0xA0 + context.physical;  // PCI_BUS_ID
    case 34: return 0;                        // PCI_DEVICE_ID
    case 41: return 1;                        // UNIFIED_ADDRESSING
    case 50: return 0;                        // PCI_DOMAIN_ID
    case 75: return 8;                        // COMPUTE_CAPABILITY_MAJOR
    case 76: return 0;                        // COMPUTE_CAPABILITY_MINOR
    case 91: return 0;                        // CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
    case 98: return 0;                        // CAN_FLUSH_REMOTE_WRITES
    case 99: return 1;                        // HOST_REGISTER_SUPPORTED
    case 116: return driver.settings.dma_buf; // GPU_DIRECT_RDMA_SUPPORTED
    case 118: return 100;                     // GPU_DIRECT_RDMA_WRITES_ORDERING: for the owner
    case 124: return driver.settings.dma_buf; // DMA_BUF_SUPPORTED
    default: misuse("device attribute %d is not modelled", number);
    }
}

API cuDeviceGetAttribute(int *value, int number, int ordinal) {
    return enter([&] { *value = attribute(number, device(ordinal)); });
}

API cuDeviceCanAccessPeer(int *can, int ordinal, int peer) {
    return enter([&] { *can = &device(ordinal) != &device(peer) && driver.settings.peer_access; });
}

API cuDevicePrimaryCtxRetain(Context **handle, int ordinal) {
    return enter([&] {
        Context &context = device(ordinal);
        if (context.retains++ == 0) context.legacy = new_stream(context, false);
        *handle = &context;
    });
}

API cuDevicePrimaryCtxRelease_v2(int ordinal) {
    return enter([&] {
        Context &context = device(ordinal);
        require(context.retains > 0, INVALID_CONTEXT);
        if (context.retains == 1) drain(context);
        if (--context.retains > 0) return;
        for (const auto &[address, region] : std::map(driver.regions))
            if (region->context == &context) discard(region);
        for (const auto &stream : context.streams) stream->destroyed = true;
        context = {context.ordinal, context.physical, 0, context.resets + 1};
    });
}

API cuDevicePrimaryCtxGetState(int ordinal, unsigned *flags, int *active) {
    return enter([&] { *flags = 0, *active = device(ordinal).retains > 0; });
}

API cuCtxPushCurrent_v2(Context *handle) {
    return enter([&] { context_stack.push_back(known(handle)); });
}

API cuCtxPopCurrent_v2(Context **handle) {
    return enter([&] {
        require(!context_stack.empty(), INVALID_CONTEXT);
        if (handle) *handle = context_stack.back();
        context_stack.pop_back();
    });
}

API cuCtxSetCurrent(Context *handle) {
    return enter([&] {
        if (handle) known(handle);
        if (!context_stack.empty()) context_stack.pop_back();
        if (handle) context_stack.push_back(handle);
    });
}

API cuCtxGetCurrent(Context **handle) {
    return enter([&] { *handle = context_stack.empty() ? nullptr : context_stack.back(); });
}

API cuCtxGetDevice(int *ordinal) {
    return enter([&] { *ordinal = current().ordinal; });
}

API cuCtxSynchronize() {
    return enter([&] { await(current(), all_work(current())); });
}

API cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    return enter([&] {
        current();
        if (least) *least = 0;
        if (greatest) *greatest = -5;
    });
}

API cuCtxEnablePeerAccess(Context *peer, unsigned flags) {
    return enter([&] {
        require(flags == 0);
        require(known(peer) != &current(), INVALID_CONTEXT);
        require(driver.settings.peer_access, PEER_ACCESS_UNSUPPORTED);
        require(current().peers.insert(peer).second, PEER_ACCESS_ALREADY_ENABLED);
    });
}
