// Modules and launches.

#include "driver.h"
#include "kernels.h"

struct Module;

struct Function {
    Module *module;
    Kernel kernel;
};

struct Module {
    Context *context;
    unsigned resets; // Of the context, when it was loaded.
    std::string ptx;
    std::map<std::string, Function> functions = {};
    bool unloaded = false;
};

static Module &own_module(Module *handle) {
    const Context &context = current();
    require(handle && handle->context == &context, INVALID_HANDLE);
    require(!handle->unloaded && handle->resets == context.resets, INVALID_HANDLE);
    return *handle;
}

API cuModuleLoadData(Module **handle, const char *ptx) {
    return enter([&] {
        Context &context = current();
        const char *version = strstr(ptx, "\n.version ");
        int major, minor;
        require(version && sscanf(version, " .version %d.%d", &major, &minor) == 2, INVALID_IMAGE);
        // CUDA 12.0 brought PTX 8.0, and the two have kept roughly in step.
        const long needed = (major + 4) * 1000 + minor * 10;
        require(needed <= setting("CUDA_DOUBLE_VERSION", 12080), UNSUPPORTED_PTX_VERSION);
        drain(context);
        *handle = new Module{&context, context.resets, ptx};
    });
}

API cuModuleUnload(Module *handle) {
    return enter([&] {
        drain(*own_module(handle).context);
        handle->unloaded = true;
        handle->ptx = std::string();
    });
}

API cuModuleGetFunction(Function **function, Module *handle, const char *name) {
    return enter([&] {
        Module &module = own_module(handle);
        require(module.ptx.find(".entry " + std::string(name) + "(") != std::string::npos,
                NOT_FOUND);
        if (!find_kernel(name)) misuse("the PTX has a kernel %s, but kernels.cpp has not", name);
        // A driver loads each kernel lazily.
        if (!module.functions.count(name)) drain(*module.context);
        *function = &(module.functions[name] = {handle, find_kernel(name)});
    });
}

// Unlike a copy, a kernel reaches another GPU's memory only with peer access.
static Span reachable_span(Address address, uint64_t bytes) {
    const Span span = device_span(address, bytes);
    Context *const owner = span.region->context;
    if (!span.region->is_host() && owner != &current() && !current().peers.count(owner))
        misuse("a kernel on GPU %d uses memory of GPU %d", current().ordinal, owner->ordinal);
    return span;
}

API cuLaunchKernel(Function *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   Stream *handle, void **arguments, void **extra) {
    return enter([&] {
        Stream &stream = own_stream(handle);
        require(function, INVALID_HANDLE);
        own_module(function->module);
        require(grid_x > 0 && grid_y > 0 && grid_z == 1 && arguments && !extra && !shared_bytes);
        require(block_x > 0 && block_x <= 512 && block_y == 1 && block_z == 1);
        std::vector<Span> reads, writes;
        const auto translate = [&](Address address, uint64_t bytes, bool written) {
            if (!bytes) return address;
            return Address(
                (written ? writes : reads).emplace_back(reachable_span(address, bytes)).data);
        };
        const auto run =
            function->kernel(*arguments, {grid_x, grid_y, 1}, {block_x, 1, 1}, translate);
        submit_access(stream, reads, writes, run);
        driver.counts["launches"]++;
    });
}
