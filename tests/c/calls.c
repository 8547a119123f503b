/* The descriptor, requests, subgroups and the peer store. */
#include <math.h>
#include <pthread.h>

#include "check.h"

#define CALL(kind, ...)                                                                            \
    ((ringfold_call){.struct_size = sizeof(ringfold_call), .operation = (kind), __VA_ARGS__})
#define INTS(kind, ...) CALL(kind, .dtype = RINGFOLD_I32, __VA_ARGS__)
#define INPUT(buffer, count) .input = (buffer), .input_count = (count)
#define OUTPUT(buffer, count) .output = (buffer), .output_count = (count)

enum { UNTOUCHED = -7, ROOM = 16 };

/* Whether `make` goes through a request. */
static bool in_background;

static void make(ringfold_group *group, ringfold_call call) {
    ringfold_request *request;
    REQUIRE_OK(ringfold_start(group, &call, in_background ? &request : NULL));
    if (in_background) REQUIRE_OK(ringfold_wait(request));
}

static int32_t value(int rank, size_t index) { return 100 * (rank + 1) + (int32_t)index; }
static int32_t sum(size_t index) { return 600 + 3 * (int32_t)index; }

static void reset(int rank, int32_t *input, int32_t *output) {
    for (size_t i = 0; i < ROOM; i++) input[i] = value(rank, i), output[i] = UNTOUCHED;
}

static void operations_with_no_parts_give_the_right_result(void) {
    ringfold_group *group = join();
    int rank = ringfold_rank(group);
    int32_t input[ROOM], output[ROOM];

    reset(rank, input, output);
    make(group, INTS(RINGFOLD_ALLREDUCE, INPUT(input, 5), OUTPUT(output, 5)));
    for (size_t i = 0; i < ROOM; i++) REQUIRE(output[i] == (i < 5 ? sum(i) : UNTOUCHED));

    reset(rank, input, output);
    make(group, INTS(RINGFOLD_REDUCE, .op = RINGFOLD_MAX, .peer = 1, INPUT(input, 5),
                     OUTPUT(rank == 1 ? output : NULL, rank == 1 ? 5 : 0)));
    for (size_t i = 0; i < 5; i++) REQUIRE(output[i] == (rank == 1 ? value(2, i) : UNTOUCHED));

    make(group, INTS(RINGFOLD_BROADCAST, .peer = 2, OUTPUT(input, 5)));
    for (size_t i = 0; i < ROOM; i++) REQUIRE(input[i] == value(i < 5 ? 2 : rank, i));

    reset(rank, input, output);
    ringfold_array list[] = {{input + 9, 4}, {NULL, 0}, {input, 2}};
    make(group, INTS(RINGFOLD_ALLREDUCE_LIST, .list = list, .list_count = 3));
    for (size_t i = 0; i < ROOM; i++)
        REQUIRE(input[i] == (i < 2 || (i >= 9 && i < 13) ? sum(i) : value(rank, i)));

    double loss = rank + 1;
    make(group, CALL(RINGFOLD_ALLREDUCE, .dtype = RINGFOLD_F64, .op = RINGFOLD_AVG, .scale = 0.25,
                     INPUT(&loss, 1), OUTPUT(&loss, 1)));
    REQUIRE(loss == 0.5);
    make(group, CALL(RINGFOLD_BARRIER, .timeout_ms = UINT64_MAX));
    REQUIRE_OK(ringfold_finalize(group));
}

/* `parts` is null for equal parts of two elements. */
static void operations_with_parts_give_the_right_result(const size_t *parts) {
    ringfold_group *group = join();
    int rank = ringfold_rank(group);
    int32_t input[ROOM], output[ROOM];
    size_t starts[4] = {0};
    for (int r = 0; r < 3; r++) starts[r + 1] = starts[r] + (parts ? parts[r] : 2);
    size_t start = starts[rank], mine = starts[rank + 1] - start, total = starts[3];

    reset(rank, input, output);
    make(group, INTS(RINGFOLD_REDUCE_SCATTER, INPUT(input, total), OUTPUT(output, mine),
                     .input_parts = parts, .parts_count = 3));
    for (size_t i = 0; i < ROOM; i++) REQUIRE(output[i] == (i < mine ? sum(start + i) : UNTOUCHED));

    reset(rank, input, output);
    make(group, INTS(RINGFOLD_SCATTER, .peer = 2, INPUT(input, total), OUTPUT(output, mine),
                     .input_parts = rank == 2 ? parts : NULL, .parts_count = 3));
    for (size_t i = 0; i < ROOM; i++)
        REQUIRE(output[i] == (i < mine ? value(2, start + i) : UNTOUCHED));

    for (int to_all = 0; to_all < 2; to_all++) {
        bool gets = to_all || rank == 1;
        reset(rank, input, output);
        make(group, INTS(to_all ? RINGFOLD_ALL_GATHER : RINGFOLD_GATHER, .peer = 1,
                         INPUT(input, mine), OUTPUT(output, total),
                         .output_parts = gets ? parts : NULL, .parts_count = 3));
        for (int r = 0; r < 3; r++)
            for (size_t i = starts[r]; i < starts[r + 1]; i++)
                REQUIRE(output[i] == (gets ? value(r, i - starts[r]) : UNTOUCHED));
        REQUIRE(output[total] == UNTOUCHED);
    }

    reset(rank, input, output);
    size_t from_each[] = {mine, mine, mine};
    make(group, INTS(RINGFOLD_ALL_TO_ALL, INPUT(input, total), OUTPUT(output, 3 * mine),
                     .input_parts = parts, .output_parts = parts ? from_each : NULL,
                     .parts_count = 3));
    for (size_t i = 0; i < ROOM; i++)
        REQUIRE(output[i] == (i < 3 * mine ? value(i / mine, start + i % mine) : UNTOUCHED));
    REQUIRE_OK(ringfold_barrier(group));
    REQUIRE_OK(ringfold_finalize(group));
}

static void a_ring_of_sends_passes_a_pending_collective(void) {
    enum { COUNT = 300001 };
    static int32_t sent[COUNT], received[COUNT];
    ringfold_group *group = join();
    int rank = ringfold_rank(group), next = (rank + 1) % 3, previous = (rank + 2) % 3;
    for (size_t i = 0; i < COUNT; i++) sent[i] = value(rank, i);
    ringfold_request *barrier = NULL, *send;
    /* No other rank makes the barrier until rank 0 has sent. */
    if (rank == 0) {
        REQUIRE_OK(ringfold_start(group, &CALL(RINGFOLD_BARRIER, .op = 0), &barrier));
        REQUIRE(!ringfold_test(barrier));
    }
    REQUIRE_OK(ringfold_start(group, &INTS(RINGFOLD_SEND, .peer = next, INPUT(sent, COUNT)), &send));
    make(group, INTS(RINGFOLD_RECEIVE, .peer = previous, OUTPUT(received, COUNT)));
    REQUIRE_OK(ringfold_wait(send));
    for (size_t i = 0; i < COUNT; i++) REQUIRE(received[i] == value(previous, i));
    REQUIRE_OK(rank == 0 ? ringfold_wait(barrier) : ringfold_barrier(group));
    REQUIRE_OK(ringfold_finalize(group));
}

static void *finish(void *request) {
    REQUIRE_OK(ringfold_wait(request));
    return NULL;
}

static void requests_end_in_order_and_any_thread_can_wait(void) {
    ringfold_group *group = join();
    int32_t input[ROOM], output[ROOM];
    ringfold_request *requests[ROOM];
    reset(ringfold_rank(group), input, output);
    for (size_t i = 0; i < ROOM; i++) {
        ringfold_array array = {input + i, 1};
        ringfold_call call = INTS(RINGFOLD_ALLREDUCE_LIST, .list = &array, .list_count = 1);
        REQUIRE_OK(ringfold_start(group, &call, &requests[i]));
        memset(&array, 0xff, sizeof array);
    }
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, finish, requests[0]) == 0);
    REQUIRE_OK(ringfold_barrier(group));
    for (size_t i = 1; i < ROOM; i++) REQUIRE(ringfold_test(requests[i]));
    REQUIRE(pthread_join(thread, NULL) == 0);
    REQUIRE_OK(ringfold_finalize(group));
    for (size_t i = 1; i < ROOM; i++) REQUIRE_OK(ringfold_wait(requests[i]));
    for (size_t i = 0; i < ROOM; i++) REQUIRE(input[i] == sum(i));
}

static void a_request_fails_at_its_timeout_or_when_its_group_is_finalized(void) {
    for (int timeout_ms = 0; timeout_ms <= 50; timeout_ms += 50) {
        ringfold_group *group = join(), *meeting = join();
        if (ringfold_rank(group) == 0) {
            ringfold_request *request;
            ringfold_call call = CALL(RINGFOLD_BARRIER, .timeout_ms = timeout_ms);
            REQUIRE_OK(ringfold_start(group, &call, &request));
            if (timeout_ms) {
                REQUIRE_ERROR(ringfold_wait(request), RINGFOLD_TIMEOUT, "rank");
            } else {
                REQUIRE_OK(ringfold_finalize(group));
                group = NULL;
                REQUIRE(ringfold_wait(request) != RINGFOLD_OK);
            }
        }
        REQUIRE_OK(ringfold_barrier(meeting));
        REQUIRE_OK(ringfold_finalize(group));
        REQUIRE_OK(ringfold_finalize(meeting));
    }
}

static void a_bad_descriptor_on_one_rank_leaves_no_peer_waiting(void) {
    int32_t in[ROOM] = {0}, out[ROOM] = {0};
    size_t parts[] = {1, 2, 3};
    ringfold_array overlapping[] = {{in, 4}, {in + 3, 2}};
    struct {
        ringfold_call call;
        const char *reason; /* It follows the call, as a field of a later release would. */
    } cases[] = {
        {{.operation = RINGFOLD_BARRIER}, "struct_size is 0"},
        {{.struct_size = sizeof cases[0], .operation = RINGFOLD_BARRIER}, "later release"},
        {INTS(0, .op = 0), "0 is not a ringfold_operation"},
        {CALL(RINGFOLD_ALLREDUCE, .dtype = 0), "0 is not a ringfold_dtype"},
        {INTS(RINGFOLD_REDUCE, .op = 99), "99 is not a ringfold_op"},
        {INTS(RINGFOLD_GATHER, .peer = -1), "root is -1"},
        {INTS(RINGFOLD_SCATTER, .peer = 3), "root is 3"},
        {INTS(RINGFOLD_SEND, .peer = -2), "peer is -2"},
        {INTS(RINGFOLD_RECEIVE, .peer = 1), "itself"},
        {CALL(RINGFOLD_BARRIER, .stream = in), "stream"},
        {INTS(RINGFOLD_BROADCAST, INPUT(in, 2), OUTPUT(out, 2)), "in place"},
        {INTS(RINGFOLD_ALLREDUCE, INPUT(in, 2), OUTPUT(out, 3)), "has 2 elements"},
        {INTS(RINGFOLD_ALLREDUCE, .scale = 2), "floating-point"},
        {CALL(RINGFOLD_ALLREDUCE, .dtype = RINGFOLD_F32, .scale = NAN), "finite"},
        {INTS(RINGFOLD_ALLREDUCE_LIST, .list_count = 2), "null pointer"},
        {INTS(RINGFOLD_ALLREDUCE_LIST, .list = overlapping, .list_count = SIZE_MAX), "too long"},
        {INTS(RINGFOLD_ALLREDUCE_LIST, .list = overlapping, .list_count = 2), "overlap"},
        {INTS(RINGFOLD_ALL_GATHER, INPUT(in, 2), OUTPUT(NULL, 6)), "null pointer"},
        {INTS(RINGFOLD_ALL_GATHER, .output_parts = parts), "parts_count is 0"},
        {INTS(RINGFOLD_ALL_GATHER, INPUT(in, 2), OUTPUT(out, 3), .output_parts = parts,
              .parts_count = 2), "parts"},
        {INTS(RINGFOLD_ALL_GATHER, INPUT(in, 2), OUTPUT(out, 5), .output_parts = parts,
              .parts_count = 3), "parts"},
    };
    size_t count = sizeof cases / sizeof *cases;
    for (size_t which = 0; which <= count; which++) {
        ringfold_group *group = join();
        ringfold_request *request = NULL;
        const ringfold_call *call = which < count ? &cases[which].call : NULL;
        const char *reason = which < count ? cases[which].reason : "null pointer";
        if (ringfold_rank(group) == 1) {
            REQUIRE_ERROR(ringfold_start(group, call, which % 2 ? &request : NULL),
                          RINGFOLD_INVALID_ARGUMENT, reason);
        } else {
            REQUIRE_ERROR(ringfold_barrier(group), RINGFOLD_MISMATCH, reason);
        }
        REQUIRE(request == NULL && ringfold_last_error_rank() == 1);
        REQUIRE_OK(ringfold_finalize(group));
    }
    REQUIRE_ERROR(ringfold_start(NULL, &cases[0].call, NULL), RINGFOLD_INVALID_ARGUMENT, "null");
    REQUIRE_ERROR(ringfold_wait(NULL), RINGFOLD_INVALID_ARGUMENT, "null");
    REQUIRE(ringfold_test(NULL));
}

/* Ranks 2 and 0, in that order. */
static void check_pair(ringfold_group *pair, int rank) {
    REQUIRE((pair == NULL) == (rank == 1));
    if (!pair) return;
    REQUIRE(ringfold_size(pair) == 2 && ringfold_rank(pair) == (rank == 0));
    int32_t ranks[2];
    make(pair, INTS(RINGFOLD_ALL_GATHER, INPUT(&rank, 1), OUTPUT(ranks, 2)));
    REQUIRE(ranks[0] == 2 && ranks[1] == 0);
    REQUIRE(ringfold_update(pair, NULL) == RINGFOLD_INVALID_ARGUMENT);
}

static void subgroups_have_the_ranks_asked_for_and_end_with_their_group(void) {
    ringfold_group *group = join(), *split = group, *listed = group;
    int rank = ringfold_rank(group), members[] = {2, 0}, negative[] = {0, -1}, twice[] = {1, 1};
    ringfold_status invalid = RINGFOLD_INVALID_ARGUMENT;
    REQUIRE_ERROR(ringfold_subgroup(group, NULL, 2, &listed), invalid, "null pointer");
    REQUIRE_ERROR(ringfold_subgroup(group, members, 2, NULL), invalid, "null pointer");
    REQUIRE_ERROR(ringfold_subgroup(group, negative, 2, &listed), invalid, "-1");
    REQUIRE_ERROR(ringfold_subgroup(group, twice, 2, &listed), invalid, "1");
    REQUIRE(listed == group);

    REQUIRE_OK(ringfold_split(group, rank == 1 ? -1 : INT64_MAX, -rank, &split));
    REQUIRE_OK(ringfold_subgroup(group, members, 2, &listed));
    check_pair(split, rank);
    check_pair(listed, rank);
    REQUIRE_OK(ringfold_finalize(split));
    REQUIRE_OK(ringfold_barrier(group));
    REQUIRE_OK(ringfold_finalize(group));
    REQUIRE(ringfold_barrier(listed) != RINGFOLD_OK);
    REQUIRE_OK(ringfold_finalize(listed));

    group = join();
    REQUIRE_ERROR(ringfold_split(group, 0, 0, rank == 1 ? NULL : &split),
                  rank == 1 ? invalid : RINGFOLD_MISMATCH, "null pointer");
    REQUIRE_OK(ringfold_finalize(group));
}

static void a_fetch_gets_the_latest_version_and_a_bad_one_breaks_nothing(void) {
    ringfold_group *group = join();
    int rank = ringfold_rank(group), peer = (rank + 1) % 3;
    int32_t input[ROOM], output[ROOM];
    uint64_t version = 9;
    reset(rank, input, output);
    REQUIRE_OK(ringfold_publish(group, "w", output, ROOM, RINGFOLD_I32, NULL));
    REQUIRE_OK(ringfold_publish(group, "w", input, ROOM, RINGFOLD_I32, &version));
    REQUIRE(version == 2);
    REQUIRE_OK(ringfold_publish(group, "empty", NULL, 0, RINGFOLD_F32, NULL));
    memset(input, 0, sizeof input);
    REQUIRE_OK(ringfold_barrier(group));

    ringfold_status invalid = RINGFOLD_INVALID_ARGUMENT;
    REQUIRE_ERROR(ringfold_publish(group, NULL, input, 1, RINGFOLD_I32, NULL), invalid, "name");
    REQUIRE_ERROR(ringfold_publish(group, "\xff", input, 1, RINGFOLD_I32, NULL), invalid, "UTF-8");
    REQUIRE_ERROR(ringfold_publish(group, "w", NULL, 1, RINGFOLD_I32, NULL), invalid, "null");
    REQUIRE_ERROR(ringfold_publish(group, "w", input, SIZE_MAX, RINGFOLD_I32, NULL), invalid, "long");
    REQUIRE_ERROR(ringfold_unpublish(group, NULL), invalid, "name");
    REQUIRE_ERROR(ringfold_fetch(group, peer, "w", output, ROOM, 0, &version), invalid, "dtype");
    REQUIRE_ERROR(ringfold_fetch(group, peer, "w", output, ROOM, RINGFOLD_I32, NULL), invalid, "null");
    REQUIRE_ERROR(ringfold_fetch(group, -1, "w", output, ROOM, RINGFOLD_I32, &version), invalid, "-1");
    REQUIRE_ERROR(ringfold_fetch(group, 3, "w", output, ROOM, RINGFOLD_I32, &version), invalid, "3");
    REQUIRE(ringfold_fetch(group, peer, "w", output, ROOM, RINGFOLD_F32, &version) != RINGFOLD_OK);
    REQUIRE(ringfold_fetch(group, peer, "w", output, 2, RINGFOLD_I32, &version) != RINGFOLD_OK);
    REQUIRE(version == 2 && output[0] == UNTOUCHED);

    REQUIRE_OK(ringfold_fetch(group, peer, "empty", NULL, 0, RINGFOLD_F32, &version));
    REQUIRE(version == 1);
    REQUIRE_OK(ringfold_fetch(group, peer, "w", output, ROOM, RINGFOLD_I32, &version));
    for (size_t i = 0; i < ROOM; i++) REQUIRE(version == 2 && output[i] == value(peer, i));
    REQUIRE_OK(ringfold_barrier(group));
    REQUIRE_OK(ringfold_unpublish(group, "w"));
    REQUIRE_OK(ringfold_barrier(group));
    REQUIRE_OK(ringfold_fetch(group, peer, "w", output, ROOM, RINGFOLD_I32, &version));
    REQUIRE(version == 0);
    REQUIRE_OK(ringfold_barrier(group));
    REQUIRE_OK(ringfold_finalize(group));
}

int main(void) {
    for (int round = 0; round < 2; round++) {
        in_background = round;
        operations_with_no_parts_give_the_right_result();
        operations_with_parts_give_the_right_result(NULL);
        operations_with_parts_give_the_right_result((size_t[]){4, 0, 3});
        a_ring_of_sends_passes_a_pending_collective();
        subgroups_have_the_ranks_asked_for_and_end_with_their_group();
    }
    requests_end_in_order_and_any_thread_can_wait();
    a_request_fails_at_its_timeout_or_when_its_group_is_finalized();
    a_bad_descriptor_on_one_rank_leaves_no_peer_waiting();
    a_fetch_gets_the_latest_version_and_a_bad_one_breaks_nothing();
    puts("all cases passed");
    return 0;
}
