// Device memory for other processes and for network cards.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

struct IpcHandle {
    int process, file, physical, unused;
    uint64_t inode, bytes, padding[4];
};
static_assert(sizeof(IpcHandle) == 64);

static uint64_t inode(int file) {
    struct stat status;
    return fstat(file, &status) == 0 ? status.st_ino : 0;
}

API cuIpcGetMemHandle(void *out, Address address) {
    return enter([&] {
        const Context &context = current();
        const auto region = region_starting_at(address, Region::DEVICE);
        require(region->context == &context, INVALID_CONTEXT);
        require(driver.settings.ipc != "0", NOT_SUPPORTED);
        const int file = region->file;
        const IpcHandle handle = {getpid(),      file, context.physical, 0, inode(file),
                                  region->bytes, {}};
        memcpy(out, &handle, sizeof handle);
    });
}

static int open_exported(const IpcHandle &handle) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.process, handle.file);
    struct stat status;
    require(stat(path, &status) == 0 && status.st_ino == handle.inode, INVALID_HANDLE);
    const int file = open(path, O_RDWR | O_CLOEXEC);
    require(file >= 0, INVALID_HANDLE);
    return file;
}

API cuIpcOpenMemHandle_v2(Address *address, IpcHandle handle, unsigned flags) {
    constexpr unsigned LAZY_ENABLE_PEER_ACCESS = 1;
    return enter([&] {
        Context &context = current();
        const Settings &settings = driver.settings;
        require(flags == LAZY_ENABLE_PEER_ACCESS);
        require(handle.process != getpid(), INVALID_CONTEXT);
        require(settings.ipc != "0" && settings.ipc != "closed", NOT_SUPPORTED);
        require(settings.peer_access || handle.physical == context.physical,
                PEER_ACCESS_UNSUPPORTED);
        for (const auto &[start, region] : driver.regions) {
            if (region->inode != handle.inode || region->context != &context) continue;
            region->opens++;
            *address = start;
            return;
        }
        const int file =
            settings.ipc == "wrong" ? garbage_file(handle.bytes) : open_exported(handle);
        Region region = {Region::IMPORTED, &context, handle.bytes, map_file(file, handle.bytes)};
        close(file);
        region.inode = handle.inode;
        *address = add(region);
    });
}

API cuIpcCloseMemHandle(Address address) {
    return enter([&] {
        const auto region = region_starting_at(address, Region::IMPORTED);
        require(region->context == &current(), INVALID_CONTEXT);
        drain(current());
        if (--region->opens == 0) discard(region);
    });
}

API cuMemGetHandleForAddressRange(int *file, Address address, size_t bytes, int type,
                                  uint64_t flags) {
    constexpr int DMA_BUF = 1;
    return enter([&] {
        current();
        require(driver.settings.dma_buf, NOT_SUPPORTED);
        const auto region = region_at(address);
        require(type == DMA_BUF && flags == 0 && region && region->kind == Region::DEVICE);
        require(bytes > 0 && (address | bytes) % getpagesize() == 0);
        require(address + bytes <= region->address + region->bytes);
        if (address != region->address)
            misuse("a dma-buf from within an allocation is not modelled");
        *file = fcntl(region->file, F_DUPFD_CLOEXEC, 0);
    });
}
