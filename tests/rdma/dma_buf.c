/* Preloaded, this lets any NIC register a memfd as if it were a GPU's dma-buf.
 *
 * The file is mapped at an address that only the NIC is told of, so the device address stays out of
 * the processor's reach.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

static void *(*register_at)(void *domain, void *pages, size_t bytes, uint64_t address, int access);

/* A test may change this. */
enum {
    WORKING,
    ASTRAY,   /* The NIC gets other pages and no error, as behind a badly set IOMMU. */
    ABSENT,   /* libibverbs is too old to have the function. */
    UNCHANGED /* The NIC's own driver answers. */
} dma_buf_mode;

static void *register_file(void *domain, uint64_t offset, size_t bytes, uint64_t address, int fd,
                           int access) {
    int flags = MAP_SHARED | (dma_buf_mode == ASTRAY ? MAP_ANONYMOUS : 0);
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, (off_t)offset);
    return pages == MAP_FAILED ? NULL : register_at(domain, pages, bytes, address, access);
}

/* ringfold asks libibverbs itself for the function, so defining that here would do nothing. */
void *dlsym(void *library, const char *name) {
    void *(*find)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    if (strcmp(name, "ibv_reg_dmabuf_mr") || dma_buf_mode == UNCHANGED) return find(library, name);
    if (dma_buf_mode == ABSENT) return find(library, "ibv_reg_dmabuf_mr_of_an_old_library");
    register_at = find(library, "ibv_reg_mr_iova");
    return register_file;
}
