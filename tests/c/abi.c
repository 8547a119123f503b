/* What only a C caller can do. */
#define _DEFAULT_SOURCE
#include <fenv.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

static void unaligned_buffers_give_the_right_result(void) {
    enum { COUNT = 70001 };
    ringfold_group *group = join();
    void *shared;
    REQUIRE_OK(ringfold_alloc(group, 2 * 8 * COUNT + 16, &shared));
    char *memories[] = {malloc(2 * 8 * COUNT + 16), shared};
    for (int memory = 0; memory < 2; memory++) {
        for (size_t count = 1; count <= COUNT; count = count * 3 + 1) {
            char *input = memories[memory] + 1 + ringfold_rank(group), *output = input + 8 * count + 2;
            for (size_t i = 0; i < count; i++) {
                double value = (double)i * (ringfold_rank(group) + 1);
                memcpy(input + 8 * i, &value, 8);
            }
            REQUIRE_OK(ringfold_allreduce(group, input, output, count, RINGFOLD_F64, RINGFOLD_SUM));
            for (size_t i = 0; i < count; i++) {
                double value;
                memcpy(&value, output + 8 * i, 8);
                REQUIRE(value == 6.0 * (double)i);
            }
        }
    }
    free(memories[0]);
    REQUIRE_OK(ringfold_finalize(group));
    REQUIRE_OK(ringfold_free(shared));
    REQUIRE_ERROR(ringfold_free(shared), RINGFOLD_INVALID_ARGUMENT, "freed already");
}

static void inputs_may_be_read_only_and_empty_buffers_null(void) {
    enum { BYTES = 1 << 20 };
    static uint8_t output[BYTES];
    ringfold_group *group = join();
    uint8_t *input = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(input, 2 << ringfold_rank(group), BYTES);
    REQUIRE(mprotect(input, BYTES, PROT_READ) == 0);
    REQUIRE_OK(ringfold_allreduce(group, input, output, BYTES, RINGFOLD_BOOL, RINGFOLD_AND));
    REQUIRE(output[0] == 1 && output[BYTES - 1] == 1);
    uint8_t *buffer = ringfold_rank(group) == 2 ? input : output;
    REQUIRE_OK(ringfold_broadcast(group, buffer, BYTES, RINGFOLD_U8, 2));
    REQUIRE(buffer[0] == 8 && buffer[BYTES - 1] == 8);
    REQUIRE_OK(ringfold_allreduce(group, NULL, NULL, 0, RINGFOLD_F32, RINGFOLD_SUM));
    REQUIRE_OK(ringfold_broadcast(group, NULL, 0, RINGFOLD_F32, 1));
    REQUIRE_OK(ringfold_finalize(group));
}

static void the_callers_floating_point_mode_changes_nothing(void) {
    ringfold_group *group = join();
    /* The least subnormal, and 1 + 2^-30 + 0, which is 1 unless rounded upward. */
    uint32_t bits[] = {1, (uint32_t[]){0x3f800000, 0x30800000, 0}[ringfold_rank(group)]};
    fenv_t usual;
    REQUIRE(fegetenv(&usual) == 0 && fesetround(FE_UPWARD) == 0);
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); /* flush to zero, both ways */
#endif
    REQUIRE_OK(ringfold_allreduce(group, bits, bits, 2, RINGFOLD_F32, RINGFOLD_SUM));
    REQUIRE(bits[0] == 3 && bits[1] == 0x3f800000 && fegetround() == FE_UPWARD);
    REQUIRE(fesetenv(&usual) == 0);
    REQUIRE_OK(ringfold_finalize(group));
}

static ringfold_status bad_call(int which, ringfold_group *group, float *data) {
    switch (which) {
    case 0: return ringfold_allreduce(group, data, data + 1, 8, RINGFOLD_F32, RINGFOLD_SUM);
    case 1: return ringfold_allreduce(group, data + 7, data, 8, RINGFOLD_F32, RINGFOLD_SUM);
    case 2: return ringfold_allreduce(group, NULL, data, 8, RINGFOLD_F32, RINGFOLD_SUM);
    case 3: return ringfold_broadcast(group, NULL, 8, RINGFOLD_F32, 0);
    case 4: return ringfold_allreduce(group, data, data, 8, 99, RINGFOLD_SUM);
    case 5: return ringfold_allreduce(group, data, data, 8, RINGFOLD_F32, 0);
    case 6: return ringfold_allreduce(group, data, data, 8, RINGFOLD_BOOL, RINGFOLD_SUM);
    case 7: return ringfold_broadcast(group, data, 8, RINGFOLD_F32, -1);
    default: return ringfold_allreduce(group, data, data, (size_t)-1, RINGFOLD_F32, RINGFOLD_SUM);
    }
}

static void a_bad_argument_on_one_rank_leaves_no_peer_waiting(void) {
    const char *reasons[] = {"overlap", "overlap", "null pointer", "null pointer",
                             "99 is not a ringfold_dtype", "0 is not a ringfold_op",
                             "not defined for bool", "root is -1", "limit"};
    for (int which = 0; which < 9; which++) {
        ringfold_group *group = join();
        float data[16] = {0};
        if (ringfold_rank(group) == 1) {
            REQUIRE_ERROR(bad_call(which, group, data), RINGFOLD_INVALID_ARGUMENT, reasons[which]);
        } else {
            REQUIRE_ERROR(ringfold_barrier(group), RINGFOLD_MISMATCH, reasons[which]);
        }
        REQUIRE(ringfold_last_error_rank() == 1);
        REQUIRE(ringfold_barrier(group) != RINGFOLD_OK);
        REQUIRE_OK(ringfold_finalize(group));
    }
}

static void a_tree_is_followed_and_a_bad_one_changes_nothing(void) {
    ringfold_group *group = join();
    int size = ringfold_size(group), chain[16], sum = ringfold_rank(group) + 1;
    for (int rank = 0; rank < size; rank++) chain[rank] = rank ? rank - 1 : 0;
    REQUIRE_OK(ringfold_set_tree(group, chain, size));
    chain[1] = -1;
    REQUIRE_ERROR(ringfold_set_tree(group, chain, size), RINGFOLD_INVALID_ARGUMENT, "parent of rank 1");
    REQUIRE_OK(ringfold_allreduce(group, &sum, &sum, 1, RINGFOLD_I32, RINGFOLD_SUM));
    REQUIRE(sum == size * (size + 1) / 2);
    REQUIRE_OK(ringfold_set_tree(group, NULL, 0));
    REQUIRE_ERROR(ringfold_set_tree(group, NULL, size), RINGFOLD_INVALID_ARGUMENT, "null pointer");
    REQUIRE_OK(ringfold_finalize(group));
}

static void a_group_recovers_synchronises_and_shrinks(void) {
    ringfold_group *group = join();
    ringfold_change change;
    int rank = ringfold_rank(group), size = ringfold_size(group);
    REQUIRE_ERROR(ringfold_propose(group, -1), RINGFOLD_INVALID_ARGUMENT, "range");
    REQUIRE_OK(ringfold_update(group, &change));
    REQUIRE(change.epoch == 1 && !change.changed && !change.detached);
    REQUIRE(ringfold_sync_state(group, NULL, NULL, 0, NULL) != RINGFOLD_OK);
    REQUIRE_OK(ringfold_recover(group, &change));
    REQUIRE(change.epoch == 2 && change.changed && ringfold_epoch(group) == 2);

    uint64_t step = rank == 1 ? 9 : 8;
    double weights[2] = {rank, -rank};
    ringfold_state_part part = {weights, 2, RINGFOLD_F64};
    REQUIRE_OK(ringfold_sync_state(group, &step, &part, 1, NULL));
    REQUIRE(step == 9 && weights[0] == 1 && weights[1] == -1);

    REQUIRE_OK(ringfold_resize(group, size - 1, &change));
    REQUIRE(change.changed && change.detached == (rank == size - 1));
    REQUIRE(ringfold_detached(group) == change.detached);
    REQUIRE(change.detached || ringfold_size(group) == size - 1);
    REQUIRE(ringfold_barrier(group) == (change.detached ? RINGFOLD_DETACHED : RINGFOLD_OK));
    REQUIRE_OK(ringfold_finalize(group));
}

static void a_path_has_a_transport_and_a_reason(void) {
    ringfold_group *group = join();
    ringfold_transport transport = RINGFOLD_UNDECIDED;
    char reason[5];
    int rank = ringfold_rank(group);
    REQUIRE_OK(ringfold_path(group, !rank, &transport, reason, sizeof reason));
    REQUIRE((transport == RINGFOLD_SHM || transport == RINGFOLD_TCP) && strlen(reason) == 4);
    REQUIRE_ERROR(ringfold_path(group, rank, NULL, NULL, 0), RINGFOLD_INVALID_ARGUMENT, "another rank");
    REQUIRE_OK(ringfold_barrier(group));
    REQUIRE_OK(ringfold_finalize(group));
}

static void *interfere(void *group) {
    /* This thread's errors are its own. */
    REQUIRE(*ringfold_last_error() == 0 && ringfold_last_error_rank() == -1);
    usleep(100000);
    ringfold_abort(group);
    return NULL;
}

static void another_thread_can_abort(void) {
    ringfold_group *group = join(), *meeting = join();
    pthread_t thread;
    if (ringfold_rank(group) == 0) {
        REQUIRE(pthread_create(&thread, NULL, interfere, group) == 0);
        REQUIRE_ERROR(ringfold_barrier(group), RINGFOLD_ABORTED, "rank 0");
        REQUIRE(pthread_join(thread, NULL) == 0);
    }
    REQUIRE_OK(ringfold_barrier(meeting));
    REQUIRE_OK(ringfold_finalize(group));
    REQUIRE_OK(ringfold_finalize(meeting));
}

static void null_handles_and_bad_options_are_refused(void) {
    ringfold_group *group = NULL;
    void *buffer = NULL;
    REQUIRE_ERROR(ringfold_init(NULL), RINGFOLD_INVALID_ARGUMENT, "null");
    REQUIRE_ERROR(ringfold_barrier(NULL), RINGFOLD_INVALID_ARGUMENT, "null");
    REQUIRE_ERROR(ringfold_alloc(NULL, 1, &buffer), RINGFOLD_INVALID_ARGUMENT, "null");
    REQUIRE_ERROR(ringfold_free(&buffer), RINGFOLD_INVALID_ARGUMENT, "not a buffer");
    REQUIRE(ringfold_rank(NULL) == -1 && ringfold_epoch(NULL) == 0);
    REQUIRE_OK(ringfold_free(NULL));
    REQUIRE_OK(ringfold_finalize(NULL));
    ringfold_abort(NULL);

    struct {
        ringfold_options known;
        uint64_t of_a_later_release;
    } options;
    memset(&options, 0, sizeof options);
    REQUIRE_ERROR(ringfold_init_with(&options.known, &group), RINGFOLD_INVALID_ARGUMENT, "struct_size");
    options.known.struct_size = sizeof options;
    options.known.size = 1;
    options.of_a_later_release = 1;
    REQUIRE_ERROR(ringfold_init_with(&options.known, &group), RINGFOLD_INVALID_ARGUMENT, "later release");
    options.of_a_later_release = 0;
    const char *settings[] = {"timeout=soon", NULL};
    options.known.settings = settings;
    REQUIRE_ERROR(ringfold_init_with(&options.known, &group), RINGFOLD_INVALID_ARGUMENT, "500ms");
    REQUIRE(group == NULL && buffer == NULL);
    settings[0] = "timeout=1s";
    REQUIRE_OK(ringfold_init_with(&options.known, &group));
    REQUIRE(ringfold_size(group) == 1);
    REQUIRE_OK(ringfold_finalize(group));
}

static void counters_are_read_and_bad_arguments_break_nothing(void) {
    ringfold_group *group = join();
    int rank = ringfold_rank(group);
    char bytes[1000] = {0};
    uint64_t waited_ns[4] = {1, 1, 1, 1};
    ringfold_counters counters = {0};
    REQUIRE_ERROR(ringfold_read_counters(group, &counters, NULL, 0), RINGFOLD_INVALID_ARGUMENT, "struct_size");
    counters.struct_size = sizeof counters;
    REQUIRE_ERROR(ringfold_read_counters(NULL, &counters, NULL, 0), RINGFOLD_INVALID_ARGUMENT, "group");
    REQUIRE_ERROR(ringfold_read_counters(group, NULL, NULL, 0), RINGFOLD_INVALID_ARGUMENT, "null");
    REQUIRE_ERROR(ringfold_read_counters(group, &counters, NULL, 1), RINGFOLD_INVALID_ARGUMENT, "waited_ns");
    REQUIRE_OK(ringfold_broadcast(group, bytes, sizeof bytes, RINGFOLD_U8, 0));
    REQUIRE_OK(ringfold_barrier(group));
    REQUIRE_OK(ringfold_read_counters(group, &counters, waited_ns, 4));
    REQUIRE(waited_ns[rank] == 0 && waited_ns[3] == 0);
    REQUIRE(counters.struct_size == sizeof counters && counters.recoveries == 0);
    bool is_tcp = strcmp(getenv("RINGFOLD_TRANSPORT"), "tcp") == 0;
    uint64_t sent = is_tcp ? counters.tcp_bytes_sent : counters.shm_bytes_sent;
    REQUIRE_OK(ringfold_allreduce(group, &sent, &sent, 1, RINGFOLD_U64, RINGFOLD_SUM));
    REQUIRE(sent == 2 * sizeof bytes && counters.rdma_bytes_sent == 0);
    REQUIRE_OK(ringfold_finalize(group));
}

static ringfold_group *last_group;

static void an_exit_handler_can_make_calls_and_need_not_finalize(void) {
    usleep(ringfold_rank(last_group) * 50000);
    int value = ringfold_rank(last_group);
    if (ringfold_barrier(last_group) == RINGFOLD_OK &&
        ringfold_broadcast(last_group, &value, 1, RINGFOLD_I32, 0) == RINGFOLD_OK && value == 0)
        puts("all cases passed");
}

int main(void) {
    atexit(an_exit_handler_can_make_calls_and_need_not_finalize);
    unaligned_buffers_give_the_right_result();
    inputs_may_be_read_only_and_empty_buffers_null();
    the_callers_floating_point_mode_changes_nothing();
    a_bad_argument_on_one_rank_leaves_no_peer_waiting();
    a_tree_is_followed_and_a_bad_one_changes_nothing();
    a_group_recovers_synchronises_and_shrinks();
    a_path_has_a_transport_and_a_reason();
    counters_are_read_and_bad_arguments_break_nothing();
    another_thread_can_abort();
    null_handles_and_bad_options_are_refused();
    last_group = join();
    return 0;
}
